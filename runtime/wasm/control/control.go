// Package control is how the wasm driver commands a runner: packets of one byte, some with a socket.
// The driver takes no descriptor from a runner, and reads nothing of it here but that byte.
package control

import (
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// What a runner starts with.
const (
	// FD is its end of the Line. The server's layer follows, and then any layer of mounts.
	FD = 3
	// CodeDir is the one folder that it can write to, until it has loaded the module.
	CodeDir = "/code"
	// Setup is the variable that holds its memory limit in MB, and then the number of layers.
	Setup = "BULKHEAD_RUNNER"
)

// Order is one packet.
type Order byte

// The orders.
const (
	// Load says that the runner is under its limits. It answers Ready.
	Load Order = 'l'
	// Begin makes way for an instance, and has the socket that will be its stdin and stdout.
	Begin Order = 'b'
	// Dial has a connection, for an operation of the guest agent's protocol.
	Dial Order = 'd'
	// End is answered with Ready once nothing is left of the instance.
	End   Order = 'e'
	Ready Order = 'r'
)

// Line is one end of a SOCK_SEQPACKET pair.
type Line struct{ *net.UnixConn }

// Open takes over a file.
func Open(file *os.File) (Line, error) {
	conn, err := net.FileConn(file)
	unixConn, _ := conn.(*net.UnixConn)
	return Line{unixConn}, errors.Join(err, file.Close())
}

// Send sends an order, with a copy of any descriptor.
func (l Line) Send(order Order, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err := l.WriteMsgUnix([]byte{byte(order)}, rights, nil)
	return err
}

// AwaitReady is for the driver.
func (l Line) AwaitReady() error {
	var answer [1]byte
	_, err := l.Read(answer[:])
	if err == nil && Order(answer[0]) != Ready {
		return errors.New("the runner sent something other than its answer")
	}
	return err
}

// Receive is for a runner. fd is -1 if the order has none.
func (l Line) Receive() (order Order, fd int, _ error) {
	var packet [1]byte
	rights := make([]byte, unix.CmsgSpace(4))
	n, length, _, _, err := l.ReadMsgUnix(packet[:], rights)
	if err == nil && n == 0 {
		err = io.EOF
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:max(length, 0)]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return Order(packet[0]), fds[0], err
		}
	}
	return Order(packet[0]), -1, err
}
