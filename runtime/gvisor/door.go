package gvisor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// openDoor binds the datagram socket that becomes the agent's standard input.
// runsc rebinds that at each restore, and the guest can only receive on it.
func openDoor(path string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	door := os.NewFile(uintptr(fd), path)
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		return nil, errors.Join(fmt.Errorf("bind %s: %w", path, err), door.Close())
	}
	return door, nil
}

// dialDoor makes a connection by sending one end of a socket pair through the door.
func dialDoor(ctx context.Context, path string) (net.Conn, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "host end"), os.NewFile(uintptr(pair[1]), "guest end")
	defer func() { _, _ = ours.Close(), theirs.Close() }()

	door, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	defer func() { _ = door.Close() }()
	// The door's queue fills if the agent has stopped listening.
	defer context.AfterFunc(ctx, func() { _ = door.SetWriteDeadline(time.Now()) })()
	raw, err := door.SyscallConn()
	if err != nil {
		return nil, err
	}
	failed := raw.Write(func(fd uintptr) bool {
		err = unix.Sendmsg(int(fd), []byte{0}, unix.UnixRights(pair[1]), nil, 0)
		return !errors.Is(err, unix.EAGAIN)
	})
	if err := errors.Join(failed, err); err != nil {
		return nil, err
	}
	return net.FileConn(ours)
}
