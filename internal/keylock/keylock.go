// Package keylock has a mutex for each key, which a waiter can give up on.
package keylock

import (
	"context"
	"sync"
)

// Locks is a mutex for each key. The zero value is ready.
type Locks struct {
	mu   sync.Mutex
	held map[string]chan struct{} // closed at the unlock
}

// Lock waits for a key, for as long as ctx lasts.
func (l *Locks) Lock(ctx context.Context, key string) (unlock func(), err error) {
	for {
		l.mu.Lock()
		if l.held == nil {
			l.held = map[string]chan struct{}{}
		}
		done, taken := l.held[key]
		if !taken {
			done = make(chan struct{})
			l.held[key] = done
		}
		l.mu.Unlock()
		if !taken {
			return func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.held, key)
				close(done)
			}, nil
		}
		select {
		case <-done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
