package wasm

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/wasm/control"
)

// endPatience is how long an instance has to reach a point where it can be stopped, before its runner is killed.
const endPatience = 100 * time.Millisecond

// machine is one instance. Its runner stands in for the guest agent.
type machine struct {
	driver *Driver
	id     string
	done   chan struct{}

	// using is held to use the runner, and by Destroy to give it up.
	using  sync.RWMutex
	runner *runner
	stdio  *os.File

	ending sync.Once
	ended  *sandbox.Ended
}

// New implements sandbox.Driver.
func (d *Driver) New(_ context.Context, id string, _ sandbox.Link) (sandbox.Machine, error) {
	return &machine{driver: d, id: id, done: make(chan struct{})}, nil
}

func (m *machine) Boot(ctx context.Context, spec sandbox.Spec) (err error) {
	r := m.driver.takeIdle(keyOf(spec))
	if r == nil {
		if r, err = m.driver.startRunner(ctx, m.id, spec); err != nil {
			return err
		}
	}
	m.using.Lock()
	defer m.using.Unlock()
	if m.stdio, err = r.pass(control.Begin); err != nil || m.Err() != nil {
		return errors.Join(net.ErrClosed, err, r.Destroy())
	}
	m.runner = r
	go func() {
		select {
		case <-r.Done():
			m.end(r.Err())
		case <-m.done:
		}
	}()
	return nil
}

// pass sends one end of a new socket with an order, and returns the other.
func (r *runner) pass(order control.Order) (*os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(pair[1]) }()
	// The line fills only if the runner has stopped reading it.
	if err := errors.Join(unix.SetNonblock(pair[0], true), r.line.SetWriteDeadline(time.Now().Add(endPatience)), r.line.Send(order, pair[1])); err != nil {
		return nil, errors.Join(err, unix.Close(pair[0]))
	}
	return os.NewFile(uintptr(pair[0]), "host end"), nil
}

func (m *machine) Dial(context.Context) (net.Conn, error) {
	m.using.RLock()
	defer m.using.RUnlock()
	if m.runner == nil {
		return nil, unix.ECONNREFUSED
	}
	ours, err := m.runner.pass(control.Dial)
	if err != nil {
		return nil, err
	}
	defer func() { _ = ours.Close() }()
	return net.FileConn(ours)
}

func (m *machine) Stdio() (net.Conn, error) {
	m.using.RLock()
	defer m.using.RUnlock()
	if m.runner == nil {
		return nil, unix.ECONNREFUSED
	}
	return net.FileConn(m.stdio)
}

func (m *machine) UsedMB() int {
	m.using.RLock()
	defer m.using.RUnlock()
	if m.runner == nil {
		return 0
	}
	return m.runner.UsedMB()
}

func (m *machine) Freeze(frozen bool) error {
	m.using.RLock()
	defer m.using.RUnlock()
	if m.runner == nil {
		return nil
	}
	return m.runner.Freeze(frozen)
}

func (m *machine) end(why *sandbox.Ended) {
	m.ending.Do(func() {
		m.ended = why
		close(m.done)
	})
}

func (m *machine) Done() <-chan struct{} { return m.done }

func (m *machine) Err() *sandbox.Ended {
	select {
	case <-m.done:
		return m.ended
	default:
		return nil
	}
}

// Destroy keeps the runner only if that says in time that the instance is gone.
func (m *machine) Destroy() error {
	m.using.Lock()
	defer m.using.Unlock()
	defer m.end(sandbox.Stopped())
	r := m.runner
	if m.runner = nil; r == nil {
		return nil
	}
	defer func() { _ = m.stdio.Close() }()
	if r.Freeze(false) == nil && r.line.SetDeadline(time.Now().Add(endPatience)) == nil && r.line.Send(control.End) == nil && r.line.AwaitReady() == nil {
		m.end(sandbox.Stopped())
		m.driver.keepIdle(r)
		return nil
	}
	err := r.Destroy()
	m.end(r.Err())
	return err
}

func (m *machine) DiskBytes() int64                                    { return 0 }
func (m *machine) Prime(context.Context, sandbox.Spec) error           { return errNoSnapshot }
func (m *machine) Restore(context.Context, sandbox.Spec, string) error { return errNoSnapshot }
func (m *machine) Snapshot(context.Context, string) error              { return errNoSnapshot }
func (m *machine) Pause(context.Context) error                         { return errNoSnapshot }
func (m *machine) Resume(context.Context) error                        { return nil }
