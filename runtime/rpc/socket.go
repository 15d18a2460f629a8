package rpc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"bulkhead/internal/linux"
)

// Socket is the path of a Unix socket, which may be longer than the 108 bytes of an address.
type Socket string

// use names the socket through a descriptor of its folder, which is short.
func (s Socket) use(f func(address string) error) error {
	dir, err := os.OpenFile(filepath.Dir(string(s)), linux.OpenPath, 0)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return f(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(string(s))))
}

// Listen replaces the socket with one that only root and the user can connect to. The file
// stays when the listener is closed.
func (s Socket) Listen(uid int) (listener *net.UnixListener, err error) {
	if err := os.Remove(string(s)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = s.use(func(address string) error {
		// Linux gives the file the mode of the socket, so nobody else can ever connect.
		config := net.ListenConfig{Control: private}
		opened, err := config.Listen(context.Background(), "unix", address)
		listener, _ = opened.(*net.UnixListener)
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Lchown(string(s), uid, -1); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Dial connects to it.
func (s Socket) Dial(ctx context.Context) (conn *net.UnixConn, err error) {
	err = s.use(func(address string) error {
		opened, err := new(net.Dialer).DialContext(ctx, "unix", address)
		conn, _ = opened.(*net.UnixConn)
		return err
	})
	return conn, err
}

func private(_, _ string, raw syscall.RawConn) (err error) {
	failed := raw.Control(func(fd uintptr) { err = linux.Chmod(fd, 0o600) })
	return errors.Join(failed, err)
}
