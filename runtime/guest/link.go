package guest

import (
	"errors"
	"os"
	"syscall"

	"bulkhead/internal/linux"
	"bulkhead/runtime/guest/wire"
)

// link is one socket that carries a server's bare stdio, and the bytes that have crossed it.
type link struct {
	conn          *wire.Conn
	read, written int64
	// direct says that the server itself holds the other end, and not the agent.
	direct bool
}

// control calls use with the socket's descriptor.
func (l *link) control(use func(fd int) error) error {
	socket, ok := l.conn.Conn.(syscall.Conn)
	if !ok {
		return errors.New("the connection to the guest is not a socket")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	failed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(failed, err)
}

// share returns another descriptor of the socket. Unlike the one from a net.Conn's File,
// it stays non-blocking when its Fd is called.
func (l *link) share() (file *os.File, err error) {
	err = l.control(func(fd int) error {
		shared, err := linux.Dup(uintptr(fd))
		if err == nil {
			file = os.NewFile(uintptr(shared), "stdio")
		}
		return err
	})
	return file, err
}

// arrived returns how many bytes can be read without waiting. A closed socket has none.
func (l *link) arrived() int64 {
	var n int
	_ = l.control(func(fd int) (err error) {
		n, err = linux.Unread(fd)
		return err
	})
	return int64(n)
}

// endInput has the other end read EOF after what was written.
func (l *link) endInput() { l.shutDown(linux.ShutWrite) }

// hangUp has all who share the socket read EOF after what has arrived.
func (l *link) hangUp() { l.shutDown(linux.ShutBoth) }

func (l *link) shutDown(how int) {
	_ = l.control(func(fd int) error { return linux.Shutdown(fd, how) }) // It fails only if it is closed.
}
