package guest

import (
	"context"
	"io"
	"strings"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/tail"
	"bulkhead/runtime/sandbox"
)

// Executor runs processes in a guest.
type Executor interface {
	Exec(ctx context.Context, process sandbox.Process, stdin io.Reader, stdout, stderr io.Writer) (sandbox.Exit, error)
}

// Chore runs one of the agent's as root, and returns the end of what it printed. If it fails,
// the error is a *sandbox.Ended with the given reason.
func Chore(ctx context.Context, in Executor, reason, dir string, input io.Reader, argv []string) (string, error) {
	output, complaint := tail.New(1024), tail.New(1024)
	exit, err := in.Exec(ctx, sandbox.Process{Argv: argv, Dir: dir, Root: true}, input, output, complaint)
	if err == nil && !exit.OK() {
		err = &sandbox.Ended{Reason: reason, Stderr: plaintext.Clean(strings.TrimPrefix(complaint.String(), "bulkhead-guest: "))}
	}
	return output.String(), err
}
