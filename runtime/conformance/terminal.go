package conformance

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"bulkhead/runtime/sandbox"
)

func (s Suite) terminal(t *testing.T) {
	box := boot(t, s.runtime(t))
	input := make(chan sandbox.TerminalInput, 8)
	defer close(input)
	shown, screen := io.Pipe()
	var exit sandbox.Exit
	go func() {
		var err error
		exit, err = box.Terminal(t.Context(), sandbox.Process{Argv: []string{"bash", "-i"}, Dir: "/", Root: true}, input, screen)
		_ = screen.CloseWithError(err)
	}()
	lines := bufio.NewScanner(shown)
	enter := func(keys, want string) {
		t.Helper()
		for input <- (sandbox.TerminalInput{Keys: []byte(keys)}); !strings.HasSuffix(lines.Text(), want); {
			if !lines.Scan() {
				t.Fatalf("after %q, the terminal never showed %q: %v", keys, want, lines.Err())
			}
		}
	}
	input <- sandbox.TerminalInput{Size: sandbox.TerminalSize{Columns: 123, Rows: 45}}
	enter("stty size\r", "45 123")
	enter("yes flood-$((1 + 1))\r", "flood-2")
	input <- sandbox.TerminalInput{Keys: []byte("typed ahead\r")}
	enter("\x03echo stopped-$?\r", "stopped-130")
	input <- sandbox.TerminalInput{Keys: []byte("exit 7\r")}
	if _, err := io.Copy(io.Discard, shown); err != nil || exit.Code != 7 {
		t.Errorf("it ended with %+v, %v", exit, err)
	}
}
