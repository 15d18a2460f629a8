package ondemand

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// Limits on a command.
const (
	DefaultTimeout = time.Minute
	MaxTimeout     = 24 * time.Hour
	// MaxOutputBytes is what it may print, on both streams together, before it is killed.
	MaxOutputBytes = 256 << 20
	// maxCommandBytes bounds its text and its variables together. Linux takes 128 KiB
	// in one argument.
	maxCommandBytes = 120 << 10
	// killGrace is how long past the timeout the guest has to say that it killed it.
	killGrace = 30 * time.Second
)

// Command is a line for bash, which runs as the guest's root.
type Command struct {
	Line string            `json:"command"`
	Dir  string            `json:"cwd"`
	Env  map[string]string `json:"env"`
	// TimeoutSeconds is 60 if it is not given.
	TimeoutSeconds *float64 `json:"timeout_seconds"`
	Stdin          string   `json:"stdin"`
	StdinBase64    []byte   `json:"stdin_base64"`
}

// Exit is how a command ended.
type Exit struct {
	// Code is 128 and the signal's number for a command that was killed.
	Code     int  `json:"exit_code"`
	TimedOut bool `json:"timed_out"`
	// Truncated says that some of its output is missing.
	Truncated bool `json:"truncated"`
	Blocked
}

// process checks a command, and that the caller may run it. It has the usual timeout unless it names one.
func (s *Service) process(ctx context.Context, by Caller, id string, c Command, usual time.Duration) (p sandbox.Process, err error) {
	l, err := s.find(ctx, by, id)
	if err != nil {
		return p, err
	}
	record := l.describe()
	p = sandbox.Process{Argv: []string{record.Setup.shell(), "-c", c.Line}, Dir: inGuest(cmp.Or(c.Dir, ".")), Root: true, Timeout: usual, Env: s.environment(record)}
	maps.Copy(p.Env, c.Env)
	text := c.Line + c.Dir
	for name, value := range c.Env {
		if text += name + value; name == "" || strings.Contains(name, "=") {
			return p, fault.BadField("env", "%.64q can't be the name of a variable.", name)
		}
		if len(text) > maxCommandBytes {
			break
		}
	}
	switch seconds := c.TimeoutSeconds; {
	case strings.TrimSpace(c.Line) == "":
		return p, fault.BadField("command", "command must be a line for bash, such as \"ls -l\".")
	case len(text) > maxCommandBytes || strings.ContainsRune(text, 0):
		return p, fault.BadField("command", "A command and its variables may be at most %d KiB together, with no NUL. Write a longer script to a file.", maxCommandBytes>>10)
	case c.Stdin != "" && len(c.StdinBase64) > 0:
		return p, fault.BadField("stdin", "Give stdin or stdin_base64, not both.")
	case seconds == nil:
	case *seconds < 0.001 || *seconds > MaxTimeout.Seconds():
		return p, fault.BadField("timeout_seconds", "timeout_seconds must be more than 0, and at most %.0f.", MaxTimeout.Seconds())
	default:
		p.Timeout = time.Duration(*seconds * float64(time.Second))
	}
	return p, s.permit(ctx, by)
}

// explainSpawn puts the guest's word that something was not there into the user's.
func explainSpawn(p sandbox.Process, err error) error {
	if errors.As(err, new(guest.Refusal)) && strings.Contains(err.Error(), missing) {
		return fault.BadField("cwd", "The sandbox has no folder %.300q, or no %s.", p.Dir, p.Argv[0])
	}
	return err
}

// inGuest makes a path absolute. It is only ever a path of the guest's.
func inGuest(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(sandbox.WorkDir, name)
}

// budget fails a write once its writers have taken all that is left.
type budget struct {
	to   io.Writer
	left *int
}

var errFlood = errors.New("too much output")

func (b budget) Write(p []byte) (int, error) {
	if *b.left -= len(p); *b.left < 0 {
		return 0, errFlood
	}
	return b.to.Write(p)
}

// Exec runs a command to its end. It calls starting, which may refuse it, once the command is
// known to be good and the sandbox to be running. Cancelling ctx kills it.
func (s *Service) Exec(ctx context.Context, by Caller, id string, c Command, starting func() error, stdout, stderr io.Writer) (result Exit, err error) {
	process, err := s.process(ctx, by, id, c, DefaultTimeout)
	if err != nil {
		return result, err
	}
	err = s.use(ctx, by, id, func(box *nodes.Sandbox) error {
		if err := starting(); err != nil {
			return err
		}
		limited, cancel := context.WithTimeout(ctx, process.Timeout+killGrace)
		defer cancel()
		left, stdin := MaxOutputBytes, io.MultiReader(strings.NewReader(c.Stdin), bytes.NewReader(c.StdinBase64))
		began := time.Now()
		exit, err := box.Exec(limited, process, stdin, budget{stdout, &left}, budget{stderr, &left})
		const killed = 128 + 9
		switch result = (Exit{Code: exit.Code, TimedOut: exit.TimedOut}); {
		case errors.Is(err, errFlood):
			result, err = Exit{Code: killed, Truncated: true}, nil
		case err != nil && ctx.Err() == nil && limited.Err() != nil:
			result, err = Exit{Code: killed, TimedOut: true}, nil
		}
		if err == nil {
			result.Blocked = blockedSince(box, began)
		}
		return explainSpawn(process, err)
	})
	return result, err
}

// missing is how the guest says ENOENT.
const missing = "no such file or directory"

// explain puts an error from the sandbox into words for its user.
func (l *live) explain(err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[guest.Refusal](err); ok {
		switch said := string(refusal); {
		case refusal == guest.ErrNoProcess:
			return errNoProcess
		case strings.HasPrefix(said, "unknown operation") || strings.HasPrefix(said, "unknown chore"):
			return fault.New(fault.Conflict, "sandbox_too_old", "The sandbox or its snapshot was started by an earlier release of Bulkhead, which could not do this. Make a new sandbox.")
		case strings.Contains(said, missing):
			return fault.New(fault.NotFound, "file_not_found", "The sandbox says: %s.", refusal)
		}
		return fault.New(fault.Invalid, "refused_by_sandbox", "The sandbox says: %s.", refusal)
	}
	ended, gone := errors.AsType[*sandbox.Ended](err)
	switch why := l.suspension.Load(); {
	case l.ended():
		return l.errEnded()
	case why != nil && (gone || guest.Broken(err)):
		return *why
	case l.service.open.Err() != nil:
		return errStopping
	case gone:
		return errEnded(Sandbox{ID: l.describe().ID, EndReason: ended.Reason})
	}
	return err
}
