package harness

import (
	"context"
	"testing"
	"time"

	"bulkhead/e2e/instance"
)

// FaultPatience bounds each wait of Rounds, so that a fault that is never got over fails soon.
const FaultPatience = 90 * time.Second

// Rounds is a test that causes one fault after another, and names the round in which it fails.
type Rounds struct {
	T     *testing.T
	Round int
	// Last is the number of the last round, if there may be many.
	Last int
}

// IsAuditDue reports whether this round verifies the audit chains. That reads every record, and a chain
// that is broken stays so. A long run therefore does it only now and then, and at its end.
func (r *Rounds) IsAuditDue() bool { return r.Round <= 50 || r.Round%50 == 0 || r.Round == r.Last }

// Must ends the test if there is an error.
func (r *Rounds) Must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatalf("round %d: %v", r.Round, err)
	}
}

// Context bounds one wait.
func (r *Rounds) Context() context.Context {
	ctx, cancel := context.WithTimeout(r.T.Context(), FaultPatience)
	r.T.Cleanup(cancel)
	return ctx
}

// Eventually waits until check passes, and otherwise fails with what it last said.
func (r *Rounds) Eventually(check func() error) {
	r.T.Helper()
	var last error
	if instance.Until(r.Context(), func() (bool, error) { last = check(); return last == nil, nil }) != nil {
		r.Must(last)
	}
}
