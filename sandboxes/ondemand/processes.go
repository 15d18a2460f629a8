package ondemand

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

const (
	// guestPatience bounds an operation that the guest should answer at once.
	guestPatience = time.Minute
	maxLabelBytes = 1024
)

var errPaused = fault.New(fault.Conflict, "sandbox_paused", "The sandbox was paused meanwhile. Ask again to resume it and go on.")

// ProcessSpec asks for a command that outlives its request. It has no timeout unless one is given.
type ProcessSpec struct {
	Line           string            `json:"command"`
	Dir            string            `json:"cwd"`
	Env            map[string]string `json:"env"`
	TimeoutSeconds *float64          `json:"timeout_seconds"`
	// PTY runs it on a terminal of that size.
	PTY *TerminalSize `json:"pty"`
}

// Process is a command in the background. A fork or a snapshot of its sandbox has it under the same ID.
type Process struct {
	ID        int       `json:"id"`
	PID       int       `json:"pid"`
	Command   string    `json:"command"`
	PTY       bool      `json:"pty"`
	Running   bool      `json:"running"`
	StartedAt time.Time `json:"started_at"`
	// OutputBytes is the offset of its next output.
	OutputBytes int64 `json:"output_bytes"`
	// ExitCode is nil while it runs.
	ExitCode *int `json:"exit_code"`
	TimedOut bool `json:"timed_out"`
	Blocked
}

func processOf(b sandbox.Background) Process {
	p := Process{ID: b.Handle, PID: b.PID, Command: plaintext.Head(b.Label, maxLabelBytes), PTY: b.Terminal, Running: b.Exit == nil, StartedAt: b.StartedAt, OutputBytes: b.Printed}
	if b.Exit != nil {
		p.ExitCode, p.TimedOut = &b.Exit.Code, b.Exit.TimedOut
	}
	return p
}

func checkSize(size TerminalSize) error {
	if size.Columns == 0 || size.Rows == 0 {
		return fault.BadField("pty", "A terminal needs columns and rows, each from 1 to 65535.")
	}
	return nil
}

// useBriefly is use for work that the guest should answer at once.
func (s *Service) useBriefly(ctx context.Context, by Caller, id string, work func(context.Context, *nodes.Sandbox) error) error {
	return s.use(ctx, by, id, func(box *nodes.Sandbox) error {
		ctx, cancel := context.WithTimeoutCause(ctx, guestPatience, errSlow)
		defer cancel()
		return work(ctx, box)
	})
}

// StartProcess calls starting as Exec does.
func (s *Service) StartProcess(ctx context.Context, by Caller, id string, spec ProcessSpec, starting func() error) (started Process, err error) {
	if spec.PTY != nil {
		if err := checkSize(*spec.PTY); err != nil {
			return started, err
		}
	}
	process, err := s.process(ctx, by, id, Command{Line: spec.Line, Dir: spec.Dir, Env: spec.Env, TimeoutSeconds: spec.TimeoutSeconds}, 0)
	if err != nil {
		return started, err
	}
	if spec.PTY != nil {
		process.Env["TERM"] = cmp.Or(process.Env["TERM"], terminalType)
	}
	err = s.useBriefly(ctx, by, id, func(ctx context.Context, box *nodes.Sandbox) error {
		if err := starting(); err != nil {
			return err
		}
		background, err := box.Spawn(ctx, process, plaintext.Head(spec.Line, maxLabelBytes), spec.PTY)
		started = processOf(background)
		return explainSpawn(process, err)
	})
	return started, err
}

// Processes lists those that run and the last that ended, oldest first.
func (s *Service) Processes(ctx context.Context, by Caller, id string) (all []Process, err error) {
	err = s.useBriefly(ctx, by, id, func(ctx context.Context, box *nodes.Sandbox) error {
		backgrounds, err := box.Backgrounds(ctx)
		for _, b := range backgrounds[:min(len(backgrounds), sandbox.MaxBackground)] {
			all = append(all, processOf(b))
		}
		return err
	})
	return all, err
}

// Process returns one of them.
func (s *Service) Process(ctx context.Context, by Caller, id string, handle int) (Process, error) {
	all, err := s.Processes(ctx, by, id)
	if i := slices.IndexFunc(all, func(p Process) bool { return p.ID == handle }); i >= 0 {
		return all[i], nil
	}
	return Process{}, cmp.Or(err, error(errNoProcess))
}

var errNoProcess = fault.New(fault.NotFound, "process_not_found", "The sandbox has no such process. Of those that have ended, it remembers only the latest.")

// Write sends a process input, and may then close that.
func (s *Service) Write(ctx context.Context, by Caller, id string, handle int, input []byte, closeInput bool) error {
	if err := s.permit(ctx, by); err != nil { // Input to a shell is a command.
		return err
	}
	return s.useBriefly(ctx, by, id, func(ctx context.Context, box *nodes.Sandbox) error { return box.Feed(ctx, handle, input, closeInput) })
}

// Signal sends one, such as SIGTERM or TERM, to a process and its group. One that has ended takes no notice.
func (s *Service) Signal(ctx context.Context, by Caller, id string, handle int, name string) error {
	name = "SIG" + strings.TrimPrefix(strings.ToUpper(plaintext.Head(name, 32)), "SIG")
	return s.useBriefly(ctx, by, id, func(ctx context.Context, box *nodes.Sandbox) error { return box.Signal(ctx, handle, name) })
}

// Resize changes a process's terminal.
func (s *Service) Resize(ctx context.Context, by Caller, id string, handle int, size TerminalSize) error {
	if err := checkSize(size); err != nil {
		return err
	}
	return s.useBriefly(ctx, by, id, func(ctx context.Context, box *nodes.Sandbox) error { return box.Resize(ctx, handle, size) })
}

// Follower takes a process's output.
type Follower interface {
	// From says at which offset the next bytes are. It comes first, and again after a snapshot or a fork.
	From(offset int64) error
	// Print takes whole characters, and the offset that follows them.
	Print(stream string, text []byte, next int64) error
}

type followed struct {
	to     Follower
	stream string
	offset *int64
}

func (f followed) Write(p []byte) (int, error) {
	*f.offset += int64(len(p))
	return len(p), f.to.Print(f.stream, p, *f.offset)
}

// Follow passes on a process's output from an offset, until it has ended or patience has. It doesn't
// keep the sandbox busy: it goes on after a snapshot or a fork, and fails at a pause.
func (s *Service) Follow(ctx context.Context, by Caller, id string, handle int, offset int64, patience time.Duration, to Follower) (Process, error) {
	l, err := s.find(ctx, by, id)
	if err != nil {
		return Process{}, err
	}
	deadline := time.Now().Add(patience)
	ctx, cancel := context.WithDeadlineCause(ctx, deadline.Add(guestPatience), errSlow)
	defer cancel()
	for {
		var output guest.Output
		interruptions := l.interruptions.Load()
		err := s.useBriefly(ctx, by, id, func(ctx context.Context, box *nodes.Sandbox) (err error) {
			output, err = box.Follow(ctx, handle, offset, max(time.Until(deadline), 0))
			return err
		})
		if err != nil {
			return Process{}, err
		}
		offset = output.Offset
		if err := to.From(offset); err != nil {
			output.Close()
			return Process{}, err
		}
		last, err := output.Copy(ctx, followed{to, "stdout", &offset}, followed{to, "stderr", &offset})
		if err == nil {
			process := processOf(last)
			if box := l.box(); box != nil {
				process.Blocked = blockedSince(box, last.StartedAt)
			}
			return process, nil
		}
		if err := l.whyInterrupted(ctx, interruptions, err); err != nil {
			return Process{}, err
		}
	}
}

// whyInterrupted explains a stream's error. It returns nil if a snapshot or a fork since a count was the cause.
func (l *live) whyInterrupted(ctx context.Context, count int64, err error) error {
	if ctx.Err() != nil || !guest.Broken(err) {
		return l.explain(err)
	}
	return l.change(ctx, func(box *nodes.Sandbox) error {
		switch {
		case box == nil:
			return errPaused
		case l.interruptions.Load() != count:
			return nil
		}
		return fault.New(fault.BadGateway, "stream_broken", "The sandbox ended the stream. It may have stopped.")
	})
}
