package ondemand

import (
	"context"
	"io"

	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

const terminalType = "xterm-256color"

// TerminalInput is what a terminal is sent.
type TerminalInput = sandbox.TerminalInput

// TerminalSize is in characters.
type TerminalSize = sandbox.TerminalSize

// Terminal runs an interactive shell until it exits, or ctx ends and so kills it. It calls starting
// as Exec does. The caller closes input once it has returned.
func (s *Service) Terminal(ctx context.Context, by Caller, id string, starting func() error, input <-chan TerminalInput, screen io.Writer) (result Exit, err error) {
	process, err := s.process(ctx, by, id, Command{Line: `exec "$0" -i`, Env: map[string]string{"TERM": terminalType}}, 0)
	if err != nil {
		return result, err
	}
	err = s.use(ctx, by, id, func(box *nodes.Sandbox) error {
		if err := starting(); err != nil {
			return err
		}
		exit, err := box.Terminal(ctx, process, input, screen)
		result.Code = exit.Code
		return err
	})
	return result, err
}
