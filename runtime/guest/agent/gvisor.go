package agent

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// gVisor's kernel is a host process, started anew at each restore. It has the
// host's clock and generator, and runsc has set up the mounts and the address.
type gVisor struct{ in, out *os.File }

// GVisor returns the platform of the gVisor driver.
func GVisor() (Platform, error) {
	in, inErr := swapForConsole(&os.Stdout, unix.Stdout)
	out, outErr := swapForConsole(&os.Stderr, unix.Stderr)
	// Pages are mapped ahead with mlock, which pins nothing on the host.
	unlimited := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY})
	return gVisor{in, out}, errors.Join(inErr, outErr, unix.Close(wire.ConsoleFD), unlimited)
}

// swapForConsole returns the socket that was one of the agent's standard streams. It blocks, as a
// new pipe does, and Go's poller has let go of it, so that a message doesn't wake the agent.
func swapForConsole(stream **os.File, fd int) (*os.File, error) {
	socket, err := unpolled(*stream)
	if err != nil {
		return nil, err
	}
	err = errors.Join(unix.Dup3(wire.ConsoleFD, fd, 0), unix.SetNonblock(socket, false))
	*stream = os.NewFile(uintptr(fd), "console")
	return os.NewFile(uintptr(socket), "socket"), err
}

func (g gVisor) Socket() (in, out *os.File) { return g.in, g.out }

func (gVisor) Flush()                          {}
func (gVisor) MapsLazily() bool                { return true }
func (gVisor) Splices() bool                   { return true }
func (gVisor) Mount(int, sandbox.Limits) error { return nil }
func (gVisor) MountData(string) error          { return nil }
func (gVisor) Adopt(wire.Identity) error       { return nil }

// Accept receives a socket on standard input, a datagram socket of the host's
// that runsc rebinds at each restore.
func (gVisor) Accept() (net.Conn, error) {
	control := make([]byte, unix.CmsgSpace(4))
	for {
		_, n, _, _, err := unix.Recvmsg(0, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("receive a connection: %w", err)
		}
		messages, err := unix.ParseSocketControlMessage(control[:n])
		if err != nil || len(messages) != 1 {
			continue // The descriptor was dropped, so that one dial fails.
		}
		fds, err := unix.ParseUnixRights(&messages[0])
		if err != nil {
			return nil, err
		}
		if err := unix.SetNonblock(fds[0], true); err != nil {
			return nil, err
		}
		return fileConn{os.NewFile(uintptr(fds[0]), "host")}, nil
	}
}

// fileConn is a socket as a net.Conn, without the system calls of net.FileConn.
type fileConn struct{ *os.File }

func (fileConn) LocalAddr() net.Addr  { return &net.UnixAddr{Net: "unix"} }
func (fileConn) RemoteAddr() net.Addr { return &net.UnixAddr{Net: "unix"} }
