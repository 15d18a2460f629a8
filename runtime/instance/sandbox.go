package instance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/undo"
	"bulkhead/runtime/capacity"
	"bulkhead/runtime/egress/remote"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// errStopped is the cause with which a sandbox is destroyed on purpose.
var errStopped = sandbox.Stopped()

// Sandbox is one running guest. It is safe for concurrent use, and ends by itself
// when its server or its machine does.
type Sandbox struct {
	order
	host    *Host
	machine *emptyMachine
	// network and pass are nil on a driver that has no link.
	network *tenantNetwork
	pass    *remote.Pass
	guest   *guest.Client
	server  *guest.Server
	release undo.Stack
	claim   capacity.Claim
	secrets secrets
	// drive is set for a Transfer, before it is handed over.
	drive *scratchDrive
	quiet
	lifetime
	// use is one of the uses below.
	use        atomic.Int32
	suspending atomic.Bool
	// freezes counts each freeze and each thaw, and so is odd while it waits for memory.
	freezes atomic.Int64
	// since is when it was handed over, in Unix microseconds.
	since atomic.Int64
}

// What a sandbox is being used for.
const (
	waitingInPool = iota + 1
	takenFromPool
	handedOver
)

// lifetime is a sandbox's way from its start to its end.
type lifetime struct {
	// started is set once its start has succeeded.
	started atomic.Bool
	life    context.Context // its cause is the *sandbox.Ended that ended it
	end     context.CancelCauseFunc
	ended   *sandbox.Ended // set before done is closed
	done    chan struct{}
	gone    chan struct{} // closed when the host is rid of it

	mu sync.Mutex
	// onEnd is called before done is closed.
	onEnd func(*sandbox.Ended)
}

// OnEnd names the one function that hears of the end. It reports false if that has come.
func (l *lifetime) OnEnd(f func(*sandbox.Ended)) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onEnd = f
	return l.ended == nil
}

// Ended says why the sandbox stopped, or is nil.
func (l *lifetime) Ended() *sandbox.Ended {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ended
}

// End tells the sandbox to stop. The first reason counts.
func (l *lifetime) End(why *sandbox.Ended) { l.end(why) }

// Destroy stops the sandbox, and returns when the host is rid of it. It may be repeated.
func (l *lifetime) Destroy() {
	l.end(errStopped)
	<-l.gone
}

// bind returns a context that also ends with the sandbox.
func (l *lifetime) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.life, func() { cancel(context.Cause(l.life)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

func (l *lifetime) finish(why *sandbox.Ended) {
	l.mu.Lock()
	l.ended = why
	onEnd := l.onEnd
	l.mu.Unlock()
	if onEnd != nil {
		onEnd(why)
	}
	close(l.done)
}

// run waits for the sandbox's end, and then frees all that it held.
func (s *Sandbox) run(failedToStart bool) {
	h := s.host
	var chores sync.WaitGroup
	if !failedToStart {
		s.await(&chores)
	}
	s.end(errStopped)
	ended := *context.Cause(s.life).(*sandbox.Ended) //nolint:errorlint // end is given nothing else.
	if s.server != nil {
		h.logFailure("destroy a machine", s.machine.Destroy())
		if why := s.machine.Err(); why.OutOfMemory {
			ended = *why
		}
		if ended.Console != "" {
			h.Log.Warn("a sandbox's machine died", "sandbox", s.id, "console", s.secrets.mask(ended.Console))
		}
		ended.Stderr, ended.StderrTimes = s.Log()
		s.server.Finish()
		s.pass.Close()
		h.Front.Tell(node.Event{Ended: &node.Ended{Ref: s.Ref(), Machine: s.machine.id, Why: &ended}})
	}
	s.finish(&ended)
	chores.Wait()
	h.logFailure("clean up after a sandbox", s.release.Run())
	h.mu.Lock()
	if delete(h.live, s); h.byID[s.Ref()] == s {
		delete(h.byID, s.Ref())
	}
	h.mu.Unlock()
	close(s.gone)
}

// RestAfterClaim lets a new session make its first call before other work competes with it
// for the processor.
const RestAfterClaim = 100 * time.Millisecond

func (s *Sandbox) await(chores *sync.WaitGroup) {
	chores.Go(s.watchForHang)
	if s.network != nil {
		chores.Go(func() {
			select {
			case <-time.After(RestAfterClaim):
			case <-s.life.Done():
			}
			s.network.prepareNext(s.driver)
		})
	}
	select {
	case <-s.life.Done():
	case <-s.machine.Done():
		s.end(s.machine.Err())
	case <-s.server.Exited():
		s.settling.Lock()
		defer s.settling.Unlock()
		if exit := s.server.Exit(); exit.OutOfMemory {
			s.end(sandbox.OutOfMemory(s.spec.Limits))
		} else {
			s.end(&sandbox.Ended{Reason: fmt.Sprintf("The server %s.", exit)})
		}
	}
}

// watchForHang ends the sandbox if its agent stops answering.
func (s *Sandbox) watchForHang() {
	limit := s.host.HangTimeout
	for {
		select {
		case <-s.life.Done():
			return
		case <-time.After(limit):
		}
		if !s.snapshotting.TryLock() {
			continue
		}
		ctx, cancel := context.WithTimeout(s.life, limit)
		// A quick failure is the host's, or that of a machine that is reported as dead.
		freezes := s.freezes.Load()
		if s.pauses == 0 && freezes%2 == 0 && s.guest.Ping(ctx) != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && s.freezes.Load() == freezes {
			s.end(&sandbox.Ended{Reason: fmt.Sprintf("The sandbox did not respond for %s, and was killed.", limit)})
			<-s.done
			s.host.Log.Warn("a sandbox hung, and was killed", "sandbox", s.id, "console", s.secrets.mask(s.machine.Err().Console))
		}
		cancel()
		s.snapshotting.Unlock()
	}
}

// Ref names it. Its ID is made of lower-case letters and digits.
func (s *Sandbox) Ref() node.Ref { return node.Ref{Tenant: s.tenant, ID: s.id} }

// Dial opens a connection to the guest agent.
func (s *Sandbox) Dial(ctx context.Context) (net.Conn, error) {
	s.dialing.RLock()
	defer s.dialing.RUnlock()
	return s.machine.Dial(ctx)
}

// Server is the hold on its server.
func (s *Sandbox) Server() *guest.Server { return s.server }

// Pass is its way out.
func (s *Sandbox) Pass() *remote.Pass { return s.pass }

// Explain replaces the error of a broken connection with the *sandbox.Ended that
// broke it, which follows within moments if that was the cause.
func (s *Sandbox) Explain(ctx context.Context, err error) error {
	if err == nil || !guest.Broken(err) && s.life.Err() == nil {
		return err
	}
	select {
	case <-s.done:
		return s.ended
	case <-ctx.Done():
	case <-time.After(s.host.Patience()):
	}
	return err
}

// call runs an operation of the guest's that ends with ctx or with the sandbox.
func (s *Sandbox) call(ctx context.Context, operation func(context.Context) error) error {
	bound, cancel := s.bind(ctx)
	defer cancel()
	if err := operation(bound); err != nil {
		return s.Explain(ctx, err)
	}
	return nil
}
