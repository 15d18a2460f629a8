package pool

import (
	"context"
	"fmt"
	"io"
)

// maxRehearsalBytes bounds the answer to a Template's Rehearsal.
const maxRehearsalBytes = 64 << 10

// warmUp has a spare whose server runs do now what would slow its first call.
func (s *Sandbox) warmUp(ctx context.Context, rehearsal string) error {
	patience := s.manager.patience()
	if err := s.guest.Warm(ctx, patience); err != nil || rehearsal == "" {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the server did not answer a ping within %s", patience))
	defer cancel()
	answered := make(chan error, 1)
	go func() { answered <- rehearse(s.Stdio(), rehearsal) }() // The sandbox's end unblocks it.
	select {
	case err := <-answered:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// rehearse writes a line and reads one, and not a byte of what follows it.
func rehearse(stdio io.ReadWriter, line string) error {
	_, err := io.WriteString(stdio, line)
	var last [1]byte
	for answer := io.LimitReader(stdio, maxRehearsalBytes); err == nil && last[0] != '\n'; {
		_, err = answer.Read(last[:])
	}
	if err != nil {
		return fmt.Errorf("the server did not answer a ping: %w", err)
	}
	return nil
}
