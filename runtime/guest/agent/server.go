package agent

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/tail"
	"bulkhead/runtime/guest/wire"
)

const (
	stderrKept = 32 << 10
	// stderrPause bounds what a flood of stderr costs the host: the rest is dropped.
	stderrPause = 20 * time.Millisecond
	// drainTime is how long a dead server's output may wait for a slow reader.
	drainTime = 5 * time.Second
)

// streams is the way between the host and the server's standard input and output.
type streams interface {
	attach(conn *wire.Conn, reply *wire.Reply) (rest, error)
	detach(conn *wire.Conn, hostWrote int64, reply *wire.Reply) (rest, error)
	// probe reports whether it has written wire.Probe to the server.
	probe() bool
	// inputRead reports whether the server has read all that it was sent.
	inputRead() (bool, error)
	// end is called once the server has exited. The channel is closed once all that it wrote is
	// on its way. It doesn't wait for a detached process that still holds the output.
	end() <-chan struct{}
}

// server is the hosted process. It runs whether or not a host is attached.
type server struct {
	*child
	// tracer is set if it started for a bake.
	tracer *tracer
	// probed says that the agent sent it wire.Probe.
	probed bool
	// port is where the server speaks, or 0 for stdio.
	port     uint16
	listened atomic.Bool
	stdio    streams
	stderr   *tail.Buffer
	// endLog stops the reading of stderr, and returns when its pipe has been emptied.
	endLog func()
	// drained is closed once the server has exited and its output has been sent.
	drained chan struct{}
}

func (a *agent) start(req wire.Request) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.server != nil {
		return errors.New("the server was already started")
	}
	if req.DataDrive {
		if err := a.mountData(req.Process.RunsAs()); err != nil {
			return err
		}
	}
	if user := req.Process.User; user != nil {
		if err := handOver(*user); err != nil {
			return err
		}
	}
	if err := attach(req.Mounts); err != nil {
		return err
	}
	s := &server{port: req.Port, stderr: tail.New(stderrKept), drained: make(chan struct{})}
	run := a.runOnPipes
	if req.Direct {
		run = a.runOnSocket
	}
	if err := run(s, req); err != nil {
		return err
	}
	c := s.child
	logged := map[*os.File]io.Writer{c.stderr: &pacedLog{w: s.stderr}}
	if s.port != 0 {
		logged[c.stdout] = &pacedLog{w: s.stderr}
	}
	stop, relayed := make(chan struct{}), make(chan struct{})
	s.endLog = sync.OnceFunc(func() {
		close(stop)
		<-relayed
	})
	a.server = s
	go func() {
		c.relay(logged, stop)
		close(relayed)
		<-c.exited
		select {
		case <-s.stdio.end():
		case <-time.After(drainTime):
		}
		close(s.drained)
	}()
	return nil
}

func (a *agent) runOnPipes(s *server, req wire.Request) (err error) {
	if err := a.run(s, req); err != nil {
		return err
	}
	spoken := s.stdout
	if s.port != 0 {
		spoken = nil
	}
	s.stdio, err = newStdio(s.stdin, spoken, a.platform.Splices())
	return err
}

// bakingMark exists until a server that started for a bake is released.
const bakingMark = "/run/baking"

// run prepares only a server that will be copied.
func (a *agent) run(s *server, req wire.Request, given ...*os.File) (err error) {
	env := environment(req.Process)
	if !req.Baking {
		s.child, err = a.children.start(req.Process, env, given...)
		return err
	}
	withPreload(env)
	env["BULKHEAD_BAKING"] = "1"
	if err = os.WriteFile(bakingMark, nil, 0o644); err == nil {
		s.child, s.tracer, err = a.children.startTraced(req.Process, env, given...)
	}
	return err
}

// refresh lets the guest draw again, now that its kernel's generator is its own.
func (a *agent) refresh() error {
	if s := a.started(); s != nil && s.tracer.following() {
		_ = os.Remove(bakingMark) // At worst the server compiles more than it needs.
		s.tracer.release()
	}
	return a.epoch.inCopy()
}

// pacedLog takes about stderrKept bytes in each stderrPause. A server that writes more then
// waits for its pipe, instead of spending the host's processors on lines that are dropped.
type pacedLog struct {
	w     io.Writer
	since time.Time
	bytes int
}

func (p *pacedLog) Write(text []byte) (int, error) {
	if time.Since(p.since) >= stderrPause {
		p.since, p.bytes = time.Now(), 0
	}
	n, err := p.w.Write(text)
	if p.bytes += n; p.bytes >= stderrKept {
		time.Sleep(stderrPause)
	}
	return n, err
}

func (s *server) watch(conn *wire.Conn, offset int64) error {
	left, complete := make(chan struct{}), make(chan struct{})
	go func() {
		if kind, _, err := conn.ReadFrame(); err != nil || kind != wire.End {
			close(left)
			return
		}
		s.endLog()
		close(complete)
	}()
	for ended := false; ; {
		kept, next, changed := s.stderr.Since(offset)
		offset = next
		if _, err := conn.Writer(wire.Stderr).Write(kept); err != nil {
			return err
		}
		if ended {
			return conn.Send(s.exit)
		}
		if len(kept) == stderrKept {
			time.Sleep(stderrPause)
		}
		select {
		case <-changed:
		case <-s.drained:
			ended = true
		case <-complete:
			kept, _, _ = s.stderr.Since(offset)
			_, err := conn.Writer(wire.Stderr).Write(kept)
			return err
		case <-left:
			return nil
		}
	}
}
