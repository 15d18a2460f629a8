package sandbox

import (
	"context"
	"time"
)

// Observer is told how long a named step of starting a sandbox took.
type Observer func(step string, took time.Duration)

type observerKey struct{}

// WithObserver returns a context whose steps are reported to observe.
func WithObserver(ctx context.Context, observe Observer) context.Context {
	return context.WithValue(ctx, observerKey{}, observe)
}

// Step runs f, and reports its time to ctx's observer if it succeeds.
func Step(ctx context.Context, name string, f func() error) error {
	start := time.Now()
	err := f()
	if observe, _ := ctx.Value(observerKey{}).(Observer); observe != nil && err == nil {
		observe(name, time.Since(start))
	}
	return err
}
