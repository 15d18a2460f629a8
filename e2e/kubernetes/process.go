package kubernetes

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// process is a program that runs until it is killed, or the test's process ends.
type process struct {
	name   string
	cmd    *exec.Cmd
	exited chan struct{}
}

// launch starts a program in a network namespace, with its output in NAME.log.
func (c *Cluster) launch(in *namespace, name string, attr syscall.SysProcAttr, argv ...string) *process {
	c.t.Helper()
	log, err := os.OpenFile(c.path(name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	c.must(err)
	defer func() { _ = log.Close() }()
	attr.Pdeathsig, attr.Setsid = syscall.SIGKILL, true
	cmd := exec.CommandContext(context.Background(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = c.dir, c.environment(), log, log, &attr
	p, started := &process{name: name, cmd: cmd, exited: make(chan struct{})}, make(chan error, 2)
	go func() {
		defer close(p.exited)
		// That signal comes when the starting thread ends, so the thread is kept.
		started <- in.do(func() error {
			if err := cmd.Start(); err != nil {
				return err
			}
			started <- nil
			return cmd.Wait()
		})
	}()
	c.must(<-started)
	return p
}

// environment leaves out the caller's proxies and credentials, and above all any real cluster's.
func (c *Cluster) environment() []string {
	return []string{"PATH=" + c.tools + ":/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + c.dir, "KUBECONFIG=" + c.path("kubeconfig")}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// awaitProcess is Await that gives up at once if the process ends.
func (c *Cluster) awaitProcess(p *process, check func() error) {
	c.t.Helper()
	c.Await(p.name, func() error {
		select {
		case <-p.exited:
			c.must(fmt.Errorf("%s ended: %v", p.name, p.cmd.ProcessState))
		default:
		}
		return check()
	})
}
