// Package supervisor is what `bulkhead serve` itself does. It starts the front and the worker,
// starts again one that ends, and runs a few errands for which the front has no rights.
//
// It has root, so it holds no port, no database connection and no master key, and reads
// nothing from a client or a guest.
package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// restartDelay is the wait after a role that did not last for as long.
	restartDelay = time.Second
	// returnPatience is how long a stop waits for a front that is restarting, since only a
	// front can put sandboxes to sleep.
	returnPatience = 30 * time.Second
)

// Replace is the signal on which the front makes way for a new one, and leaves its sandboxes awake.
const Replace = syscall.SIGUSR2

// Config is what Run needs.
type Config struct {
	// Program is read from the disk at each start, so a role comes back as the installed release.
	Program string
	// FrontArgs is given the address that an earlier front listened on, or "".
	FrontArgs  func(address string) []string
	WorkerArgs []string
	WorkerEnv  []string
	Errands    Errands
	Log        *slog.Logger
}

// role is one of the two processes, over all its starts.
type role struct {
	name  string
	start func() (*Child, error)
	// child is nil while it waits for due.
	child *Child
	began time.Time
	due   <-chan time.Time
}

func (r *role) ended() <-chan struct{} {
	if r.child == nil {
		return nil
	}
	return r.child.Done()
}

func (r *role) signal(which os.Signal) {
	if r.child != nil {
		r.child.Signal(which)
	}
}

type supervisor struct {
	log           *slog.Logger
	front, worker role
	signals       chan os.Signal
	ready         <-chan string
	// address is set once a front has been ready, and serving while the present one is.
	address string
	serving bool
}

// Run returns after a signal to stop, or if a role fails before the first front is ready.
func Run(cfg Config) error {
	ready, stop, err := cfg.Errands.serve()
	if err != nil {
		return err
	}
	defer stop()
	s := &supervisor{log: cfg.Log, ready: ready, signals: make(chan os.Signal, 4)}
	signal.Notify(s.signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, Replace)
	defer signal.Stop(s.signals)
	s.worker = role{name: "worker", due: time.After(0), start: func() (*Child, error) { return StartChild(cfg.Program, cfg.WorkerArgs, cfg.WorkerEnv, false) }}
	s.front = role{name: "front", due: time.After(0), start: func() (*Child, error) { return StartChild(cfg.Program, cfg.FrontArgs(s.address), os.Environ(), true) }}

	var stopping os.Signal = syscall.SIGTERM
	for err = nil; err == nil; {
		var got os.Signal
		if got, err = s.step(nil); got == Replace {
			s.front.signal(got)
		} else if got != nil {
			stopping = got
			break
		}
	}
	tellSystemd("STOPPING=1")
	for deadline := time.After(returnPatience); err == nil && s.address != "" && !s.serving; {
		if again, _ := s.step(deadline); again != nil {
			break
		}
	}
	failed := errors.Join(s.stop(&s.front, stopping), s.stop(&s.worker, syscall.SIGTERM))
	if s.address == "" {
		return cmp.Or(err, errors.New("interrupted"))
	}
	return failed
}

// step deals with one event. It returns a signal if one came, and SIGALRM for the deadline.
func (s *supervisor) step(deadline <-chan time.Time) (os.Signal, error) {
	select {
	case got := <-s.signals:
		return got, nil
	case <-deadline:
		return syscall.SIGALRM, nil
	case s.address = <-s.ready:
		s.serving = true
		tellSystemd("READY=1")
	case <-s.front.due:
		return nil, s.start(&s.front)
	case <-s.worker.due:
		return nil, s.start(&s.worker)
	case <-s.front.ended():
		s.serving = false
		return nil, s.restart(&s.front, s.front.child.Wait())
	case <-s.worker.ended():
		return nil, s.restart(&s.worker, s.worker.child.Wait())
	}
	return nil, nil
}

func (s *supervisor) start(r *role) (err error) {
	r.began, r.due = time.Now(), nil
	if r.child, err = r.start(); err != nil {
		return s.restart(r, err)
	}
	return nil
}

func (s *supervisor) restart(r *role, cause error) error {
	r.child, r.due = nil, time.After(restartDelay-time.Since(r.began))
	switch {
	case s.address == "":
		return fmt.Errorf("the %s did not start: %w", r.name, cmp.Or(cause, errors.New("it was stopped")))
	case cause == nil:
		s.log.Info("A role has stopped, and is started again", "role", r.name)
	default:
		s.log.Error("A role has died, and is started again", "role", r.name, "error", cause)
	}
	return nil
}

// stop signals a role and waits for it, passing on the signals that come meanwhile.
func (s *supervisor) stop(r *role, with os.Signal) error {
	for r.signal(with); r.child != nil; {
		select {
		case again := <-s.signals:
			r.signal(again)
		case <-s.ready:
		case <-r.ended():
			if err := r.child.Wait(); err != nil {
				return fmt.Errorf("the %s did not stop cleanly: %w", r.name, err)
			}
			return nil
		}
	}
	return nil
}

// tellSystemd sends a line of the sd_notify protocol, if systemd waits for one.
func tellSystemd(state string) {
	if path := os.Getenv("NOTIFY_SOCKET"); path != "" {
		if conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: path}); err == nil {
			_, _ = conn.Write([]byte(state)) // systemd reports a start that it never heard of.
			_ = conn.Close()
		}
	}
}
