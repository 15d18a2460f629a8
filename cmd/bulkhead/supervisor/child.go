package supervisor

import (
	"context"
	"io"
	"os"
	"os/exec"
	"syscall"

	"bulkhead/runtime/host"
)

// Child is a role's process. Its standard input is a pipe that nothing is written to, whose end
// tells it that its parent has gone.
type Child struct {
	process *os.Process
	done    chan struct{}
	err     error
}

// StartChild starts one in a process group of its own, so that Ctrl-C reaches the roles in order.
// confined keeps it from gaining rights by running a program. files are its descriptors from 3.
func StartChild(program string, args, env []string, confined bool, files ...*os.File) (*Child, error) {
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Args[0] = "bulkhead"
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = env, os.Stdout, os.Stderr, files
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := cmd.StdinPipe() // Wait closes it.
	if err == nil && confined {
		err = host.WithoutNewPrivileges(cmd.Start)
	} else if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	c := &Child{process: cmd.Process, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = cmd.Wait()
	}()
	return c, nil
}

// Done is closed when it has ended.
func (c *Child) Done() <-chan struct{} { return c.done }

// Wait returns how it ended.
func (c *Child) Wait() error {
	<-c.done
	return c.err
}

// Signal does nothing to one that has ended.
func (c *Child) Signal(which os.Signal) { _ = c.process.Signal(which) }

// EndWithParent is called by a Child. It ends as if killed when its parent does, since the next
// serve must find no role of this one's at work.
func EndWithParent() {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}()
}
