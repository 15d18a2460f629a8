package guest

import (
	"context"
	"io"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// Terminal is Exec on a pseudo-terminal. The caller closes input once it has returned.
func (c *Client) Terminal(ctx context.Context, process sandbox.Process, input <-chan sandbox.TerminalInput, screen io.Writer) (exit sandbox.Exit, err error) {
	err = c.call(ctx, wire.Request{Op: wire.OpTerminal, Process: process}, func(conn *wire.Conn, _ wire.Reply) error {
		go func() {
			// A process may end without reading its input, so these errors mean nothing.
			for in := range input {
				if in.Keys != nil {
					_, _ = conn.Writer(wire.Data).Write(in.Keys)
				} else {
					_ = conn.Send(in.Size)
				}
			}
		}()
		return conn.ReceiveOutput(screen, screen, &exit)
	})
	return exit, err
}
