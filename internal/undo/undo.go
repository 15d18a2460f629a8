// Package undo releases resources in the reverse of the order they were taken.
package undo

import (
	"errors"
	"slices"
	"sync"
)

// Stack is a list of releases. The zero value is ready, and safe for concurrent use.
type Stack struct {
	mu    sync.Mutex
	steps []func() error
}

// Push adds a release.
func (s *Stack) Push(step func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(s.steps, step)
}

// Do adds a release that can't fail.
func (s *Stack) Do(step func()) {
	s.Push(func() error { step(); return nil })
}

// Run calls each release once, newest first, even if one fails. A concurrent
// Run returns only when the first has finished.
func (s *Stack) Run() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	for _, step := range slices.Backward(s.steps) {
		errs = append(errs, step())
	}
	s.steps = nil
	return errors.Join(errs...)
}

// OnError runs the stack if *err is set, adding any failure to it. A constructor
// defers it on its named result.
func (s *Stack) OnError(err *error) {
	if *err == nil {
		return
	}
	if failed := s.Run(); failed != nil {
		*err = errors.Join(*err, failed)
	}
}
