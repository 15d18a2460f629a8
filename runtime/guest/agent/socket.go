package agent

import (
	"errors"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
)

// socket is the streams of a server that holds the machine's own socket. The agent moves none
// of its bytes, and keeps a descriptor of the input only to look at it and to end it.
type socket struct{ in int }

func (a *agent) runOnSocket(s *server, req wire.Request) error {
	in, out := a.platform.Socket()
	if in == nil || req.Port != 0 {
		return errors.New("there is no socket for this server to hold")
	}
	if err := a.run(s, req, in, out); err != nil {
		return err
	}
	s.stdio = socket{int(in.Fd())}
	// gVisor ends the socket when either opening of it is closed for the last time. So the
	// host learns of a server that closes its stdout, and one may close its stdin.
	return out.Close()
}

func (socket) attach(_ *wire.Conn, reply *wire.Reply) (rest, error) {
	reply.Direct = true
	return nil, nil
}

func (socket) detach(*wire.Conn, int64, *wire.Reply) (rest, error) {
	return nil, errors.New("the server holds its own socket")
}

// probe can't write to the server's input, which only the host can.
func (socket) probe() bool { return false }

func (s socket) inputRead() (bool, error) {
	n, _, _, _, err := unix.Recvmsg(s.in, make([]byte, 1), nil, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	if errors.Is(err, unix.EAGAIN) {
		return true, nil
	}
	return n == 0, err
}

func (s socket) end() <-chan struct{} {
	_ = unix.Shutdown(s.in, unix.SHUT_RDWR) // It may have ended already.
	sent := make(chan struct{})
	close(sent)
	return sent
}
