// Package instance runs the real bulkhead binary and talks to it as a user
// would. The end-to-end tests and the benchmark are built on it.
package instance

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const stopTimeout = time.Minute

// Options say how to run an instance.
type Options struct {
	Binary  string
	DataDir string
	// Command is serve if it is empty, or else Front or Worker for one of a cluster's.
	Command string
	// Args go to `serve` and to `admin`, and ServeArgs to `serve` alone.
	Args, ServeArgs []string
	// Env is added to this process's environment.
	Env []string
}

// Instance is one run of `bulkhead serve`, or of a cluster's front or worker.
type Instance struct {
	Options
	// URL is http://127.0.0.1:PORT, which for a worker has no scheme.
	URL string

	process *exec.Cmd
	exited  chan struct{}
	exitErr error
	output  transcript
	link    chan string
	// before is what the earlier runs of a cluster's process printed.
	before string
}

var (
	listening = regexp.MustCompile(`Listening (?:for fronts )?on (\S+)`)
	anyLink   = regexp.MustCompile(`https?://\S+/setup\S+`)
)

// Start runs `bulkhead serve` on a free loopback port, in a process group of its
// own, and waits until it listens.
func Start(ctx context.Context, options Options) (*Instance, error) {
	i := &Instance{Options: options, exited: make(chan struct{}), link: make(chan string, 1)}
	// The process outlives ctx, which bounds only the start.
	i.process = i.command(context.WithoutCancel(ctx), append([]string{cmp.Or(options.Command, "serve"), "--listen", "127.0.0.1:0"}, options.ServeArgs...)...)
	i.process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	i.process.Stdout, i.process.Stderr, i.process.WaitDelay = writer, &i.output, time.Second
	if err := errors.Join(i.process.Start(), writer.Close()); err != nil {
		return nil, errors.Join(fmt.Errorf("start %s (make build makes it): %w", options.Binary, err), stdout.Close())
	}
	go func() {
		i.exitErr = i.process.Wait()
		close(i.exited)
	}()
	address := make(chan string, 1)
	go i.scan(stdout, address)
	select {
	case i.URL = <-address:
		return i, nil
	case <-i.exited:
		return nil, fmt.Errorf("bulkhead ended before it listened: %w\n%s", i.exitErr, i.Output())
	case <-ctx.Done():
		return nil, errors.Join(fmt.Errorf("bulkhead did not listen: %w\n%s", ctx.Err(), i.Output()), i.Stop())
	}
}

func (i *Instance) scan(stdout *os.File, address chan<- string) {
	defer func() { _ = stdout.Close() }() // It is only read.
	offer := func(to chan<- string, value string) {
		select {
		case to <- value:
		default:
		}
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		_, _ = fmt.Fprintln(&i.output, lines.Text()) // A transcript can't fail.
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			offer(address, match[1])
		} else if link := anyLink.FindString(lines.Text()); link != "" {
			offer(i.link, link)
		}
	}
}

func (i *Instance) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, i.Binary, append(append(args, "--data-dir", i.DataDir), i.Args...)...)
	command.Env = append(os.Environ(), i.Env...)
	return command
}

// SetupLink waits for the link that creates the first account. Call it once.
func (i *Instance) SetupLink(ctx context.Context) (string, error) {
	select {
	case link := <-i.link:
		return link, nil
	case <-ctx.Done():
		return "", fmt.Errorf("bulkhead printed no first-account link: %w\n%s", ctx.Err(), i.Output())
	}
}

// PID is the id of serve's own process.
func (i *Instance) PID() int { return i.process.Process.Pid }

// The roles, as their processes' first argument.
const (
	Front  = "front"
	Worker = "worker"
	Egress = "egress"
)

// Role returns the id of a role's process, or 0 while it has none.
func (i *Instance) Role(name string) int {
	if name == Egress {
		return childOf(childOf(i.PID(), Worker), name)
	}
	return childOf(i.PID(), name)
}

func childOf(parent int, role string) int {
	paths, _ := filepath.Glob("/proc/[0-9]*")
	for _, path := range paths {
		// Either may have just gone.
		if args, _ := os.ReadFile(path + "/cmdline"); bytes.HasPrefix(args, []byte("bulkhead\x00"+role+"\x00")) {
			if status, _ := os.ReadFile(path + "/status"); bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", parent)) {
				pid, _ := strconv.Atoi(filepath.Base(path))
				return pid
			}
		}
	}
	return 0
}

// Restart signals a role, and waits until its successor is at work.
func (i *Instance) Restart(ctx context.Context, role string, signal syscall.Signal) error {
	old := i.Role(role)
	if old == 0 {
		return fmt.Errorf("there is no %s", role)
	}
	if err := syscall.Kill(old, signal); err != nil {
		return err
	}
	return i.AwaitSuccessor(ctx, role, old)
}

// AwaitSuccessor waits until a role has another process than old, and the front and the worker have met.
func (i *Instance) AwaitSuccessor(ctx context.Context, role string, old int) error {
	return Until(ctx, func() (bool, error) {
		if pid := i.Role(role); pid == 0 || pid == old {
			return false, nil
		}
		metrics, err := i.Metrics(ctx) // The front may not listen yet.
		return err == nil && metrics["bulkhead_worker_up"].GetMetric()[0].GetGauge().GetValue() == 1, nil
	})
}

// Output is all that the process has printed.
func (i *Instance) Output() string { return i.before + i.output.String() }

// Running reports whether the process has been started, and has not ended.
func (i *Instance) Running() bool {
	select {
	case <-i.exited:
		return false
	default:
		return i.process != nil
	}
}

// Stop does what Ctrl-C does, and returns an error unless the exit is clean. It
// does nothing to an instance that has ended.
func (i *Instance) Stop() error { return i.stop(-i.PID(), syscall.SIGINT) }

// Terminate is Stop as systemd does it.
func (i *Instance) Terminate() error { return i.stop(i.PID(), syscall.SIGTERM) }

func (i *Instance) stop(pid int, signal syscall.Signal) error {
	if !i.Running() {
		return nil
	}
	if err := syscall.Kill(pid, signal); err != nil {
		return err
	}
	select {
	case <-i.exited:
		if i.exitErr != nil {
			return fmt.Errorf("after %v: %w\n%s", signal, i.exitErr, i.Output())
		}
		return nil
	case <-time.After(stopTimeout):
		return errors.Join(fmt.Errorf("bulkhead ignored %v for %v\n%s", signal, stopTimeout, i.Output()), i.Kill())
	}
}

// Kill does what kill -9 does. The roles end with serve, and their sandboxes are left as they are.
func (i *Instance) Kill() error {
	err := i.process.Process.Kill()
	<-i.exited
	return err
}

// Admin runs `bulkhead admin` with the given arguments, and returns what it printed.
func (i *Instance) Admin(ctx context.Context, args ...string) (string, error) {
	return i.Run(ctx, append([]string{"admin"}, args...)...)
}

// Run runs a command on the instance's data folder, and returns what it printed.
func (i *Instance) Run(ctx context.Context, args ...string) (string, error) {
	command := i.command(ctx, args...)
	var stderr strings.Builder
	command.Stderr = &stderr
	printed, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(printed), nil
}

// CreateTenant runs `bulkhead admin create-tenant`.
func (i *Instance) CreateTenant(ctx context.Context, slug string) (*Tenant, error) {
	printed, err := i.Admin(ctx, "create-tenant", slug)
	if err != nil {
		return nil, err
	}
	return ParseTenant(i.URL, printed)
}

// ParseTenant reads what that command printed.
func ParseTenant(url, printed string) (*Tenant, error) {
	var created struct {
		Slug string `json:"tenant"`
		Key  string `json:"api_key"`
	}
	if err := json.Unmarshal([]byte(printed), &created); err != nil {
		return nil, fmt.Errorf("read what create-tenant printed: %w", err)
	}
	return &Tenant{URL: url, Slug: created.Slug, Key: created.Key}, nil
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
