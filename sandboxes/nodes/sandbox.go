package nodes

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/redact"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// errLeft is the end, for this front alone, of a sandbox that runs on.
var errLeft = &sandbox.Ended{Reason: "Bulkhead is restarting."}

// Sandbox is the front's handle on one that is awake. It is safe for concurrent use, and ends by
// itself when its server or its machine does.
type Sandbox struct {
	Guest
	node   *Node
	worker *worker
	about  node.Sandbox
	hidden *redact.Set
	charge use
	stdio  *stdio
	own    atomic.Pointer[sandbox.Egress]
	// lastBlocked is set when it ends.
	lastBlocked atomic.Pointer[[]Denial]
	onRefusal   atomic.Pointer[func()]

	ending sync.Once
	life   context.Context // its cause is the *sandbox.Ended
	end    context.CancelCauseFunc
}

// take starts the charge of a sandbox that was handed over, and connects to its server.
func (n *Node) take(w *worker, about node.Sandbox, charge use, expected *expectation) *Sandbox {
	s := &Sandbox{node: n, worker: w, about: about, hidden: redact.OfSecrets(about.Exposed), charge: charge, stdio: newStdio()}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.own.Store(&about.Egress)
	s.Guest = Guest{s, guest.NewClient(func(ctx context.Context) (net.Conn, error) { return w.dial(ctx, node.DialRequest{Ref: about.Ref}) })}
	charge.Start()
	connected := s.connect()
	if why := w.roster.add(s, expected); why != nil {
		s.finish(why)
	} else if w.remote && !w.up() { // Its roster may have been emptied already.
		s.finish(errWorkerLost)
	} else if connected != nil {
		s.fail(connected)
	} else if why := n.Boundaries.check(s.owner(), s.Driver()); why != nil { // That changed as it started, or while there was no front.
		s.destroyFor(why)
	}
	return s
}

func (s *Sandbox) connect() error {
	if !s.about.Serves {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.life, workerPatience+s.node.Info().Patience)
	defer cancel()
	conn, err := s.worker.dial(ctx, node.DialRequest{Ref: s.about.Ref, Stdio: true})
	if err == nil {
		s.stdio.attach(conn)
	}
	return err
}

// fail destroys a sandbox whose server can't be reached, unless it has ended for a reason of its own.
func (s *Sandbox) fail(cause error) {
	if s.life.Err() == nil {
		s.node.cfg.Log.Warn("A sandbox's server can't be reached, so it is stopped", "sandbox", s.ID(), "error", cause)
		s.Destroy()
	}
}

// finish must not wait for the worker. The first reason counts.
func (s *Sandbox) finish(why *sandbox.Ended) {
	s.ending.Do(func() {
		s.worker.roster.remove(s)
		s.charge.Close()
		s.stdio.finish(why != errLeft)
		s.end(why)
		if s.about.Folder != nil {
			s.node.storage.released()
		}
	})
}

// ID is made of lower-case letters and digits, and stays the same through its sleeps.
func (s *Sandbox) ID() string { return s.about.ID }

// Machine names its processes on the host, until it next sleeps.
func (s *Sandbox) Machine() string { return s.about.Machine }

// Warm reports whether the sandbox was a spare when it was claimed.
func (s *Sandbox) Warm() bool { return s.about.Warm }

// Stdio is the server's standard input and output. Read returns io.EOF after the
// server's last byte, usually a moment before Done is closed: a caller that wants
// the reason waits for Done instead of calling Destroy at once.
func (s *Sandbox) Stdio() io.ReadWriter { return s.stdio }

// Done is closed once the sandbox has stopped.
func (s *Sandbox) Done() <-chan struct{} { return s.life.Done() }

// Ended says why the sandbox stopped. It is nil until Done is closed.
func (s *Sandbox) Ended() *sandbox.Ended {
	ended, _ := context.Cause(s.life).(*sandbox.Ended) //nolint:errorlint // end is given nothing else.
	return ended
}

// Destroy stops the sandbox, and returns when the host is rid of it. It may be repeated.
func (s *Sandbox) Destroy() {
	if ended := s.Ended(); ended != errLeft && ended != errWorkerRestarted && ended != errWorkerLost {
		// A worker that can't be reached has lost it, or is told at the next session.
		_, _ = call(context.Background(), s.worker.link, node.Stop, node.StopRequest{Ref: s.about.Ref, Machine: s.about.Machine})
	}
	s.finish(sandbox.Stopped())
}

// Leave lets go of the sandbox, which runs on for the next front to adopt. To this one it has ended.
func (s *Sandbox) Leave() { s.finish(errLeft) }

// Sleep stores the sandbox, compressed and encrypted, then destroys it. After an
// error it runs on, unless Done says otherwise. Stdio is held up meanwhile, and
// then ends. Connections from DialPort, and the guest's own, are closed.
func (s *Sandbox) Sleep(ctx context.Context) (stateID string, err error) {
	if ended := s.Ended(); ended != nil {
		return "", ended
	}
	request := node.CheckpointRequest{Ref: s.about.Ref, Sleep: true, State: node.NewStateID()}
	if err := s.node.storage.expect(ctx, s.worker, request); err != nil {
		return "", err
	}
	if request.Read, request.Written, err = s.stdio.detach(); err != nil {
		s.fail(err)
	}
	stateID, err = s.checkpoint(ctx, request)
	if err != nil && s.life.Err() == nil {
		if err := s.connect(); err != nil {
			s.fail(err)
		}
	}
	return stateID, s.explain(ctx, err)
}

// Save stores a bare sandbox as a state, and it runs on. Commands and transfers in
// progress end, and so do its connections.
func (s *Sandbox) Save(ctx context.Context) (stateID string, err error) {
	request := node.CheckpointRequest{Ref: s.about.Ref, State: node.NewStateID()}
	if err := s.node.storage.expect(ctx, s.worker, request); err != nil {
		return "", err
	}
	stateID, err = s.checkpoint(ctx, request)
	return stateID, s.explain(ctx, err)
}

func (s *Sandbox) checkpoint(ctx context.Context, request node.CheckpointRequest) (stateID string, _ error) {
	state, err := call(ctx, s.worker.link, node.Checkpoint, request)
	if err = s.node.storage.written(s.worker, request, state, err); err != nil {
		return "", err
	}
	return request.State, nil
}

// SetEgress replaces the rules that the sandbox has beside its owner's.
func (s *Sandbox) SetEgress(own sandbox.Egress) {
	s.node.Pools.change(func(c *change) {
		if s.own.Store(&own); s.life.Err() == nil {
			c.tell(s.worker, node.Desired{Own: []node.Rules{{Ref: s.about.Ref, Egress: own}}})
		}
	})
}

// Blocked lists, as host:port, the 64 newest targets that the sandbox was refused.
func (s *Sandbox) Blocked() []string { return s.BlockedSince(time.Time{}) }

// OnRefusal sets the function that is called when Blocked has news. It must not block.
func (s *Sandbox) OnRefusal(listen func()) { s.onRefusal.Store(&listen) }

// BlockedSince is Blocked for the targets whose latest refusal was at t or later.
func (s *Sandbox) BlockedSince(t time.Time) (targets []string) {
	for _, d := range s.DeniedSince(t) {
		targets = append(targets, d.Target)
	}
	return targets
}

// DeniedSince is BlockedSince, with the reasons.
func (s *Sandbox) DeniedSince(t time.Time) []Denial {
	denials := s.worker.roster.denials(s.about.Ref)
	if last := s.lastBlocked.Load(); last != nil {
		denials = *last
	}
	return slices.DeleteFunc(slices.Clone(denials), func(d Denial) bool { return d.at.Before(t) })
}

// CatchUp returns once the sandbox's refusals so far are all known here. The guest learns of one only after its worker has.
func (s *Sandbox) CatchUp() { s.worker.peek(node.Query{Tenant: s.about.Tenant}) }

// Exposed returns the secrets that the server was given, by name. It must not be changed.
func (s *Sandbox) Exposed() map[string]string { return s.about.Exposed }

// Hidden replaces those secrets. It is nil if there are none.
func (s *Sandbox) Hidden() *redact.Set { return s.hidden }

// Stderr is the last 32 KiB of the server's standard error, as valid text, masked.
func (s *Sandbox) Stderr() string {
	text, _ := s.Log()
	return text
}

// Log is Stderr, with the times of its last lines.
func (s *Sandbox) Log() (text string, times []int64) {
	var listed node.Listing
	if s.Ended() == nil {
		listed = s.worker.peek(node.Query{Tenant: s.about.Tenant, Log: s.ID()})
	}
	if ended := s.Ended(); ended != nil {
		return ended.Stderr, ended.StderrTimes
	}
	return listed.Log, listed.LogTimes
}

// EndLog waits until Stderr has all that the server has written. Destroy must follow.
func (s *Sandbox) EndLog(ctx context.Context) {
	if s.Ended() == nil {
		_, _ = call(ctx, s.worker.link, node.Stop, node.StopRequest{Ref: s.about.Ref, Machine: s.about.Machine, OnlyLog: true}) // The log is then shorter.
	}
}

// explain replaces the error of a broken connection with the *sandbox.Ended that
// broke it, which follows within moments if that was the cause.
func (s *Sandbox) explain(ctx context.Context, err error) error {
	if err != nil && fault.From(err).Code == node.ErrGone.Code {
		s.finish(errWorkerRestarted) // Any other end would have come before that reply.
	}
	// A remote worker's sockets fail in many ways when it is lost.
	if err == nil || !guest.Broken(err) && s.life.Err() == nil && (!s.worker.remote || s.worker.up()) {
		return err
	}
	select {
	case <-s.Done():
		return s.Ended()
	case <-ctx.Done():
	case <-time.After(s.node.Info().Patience):
	}
	return err
}
