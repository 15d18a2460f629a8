package kubernetes

import (
	"bytes"
	"context"
	_ "embed"
	"os"
	"os/exec"
	"syscall"
)

//go:embed sweep.sh
var sweepScript string

// makeFolder makes the cluster's folder, and starts the process that removes it
// and the cgroups. That process waits for a pipe to close, so it also does its
// work after a timeout or a kill, when no cleanup of the test's runs. Processes,
// namespaces and mounts need no such help, since they end with the test's process.
func (c *Cluster) makeFolder() {
	c.t.Helper()
	var err error
	c.dir, err = os.MkdirTemp("", c.name+"-")
	c.must(err)
	var out bytes.Buffer
	sweeper := sweep(c.name, c.dir)
	sweeper.Stdout, sweeper.Stderr = &out, &out
	sweeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	alive, err := sweeper.StdinPipe()
	c.must(err)
	c.must(sweeper.Start())
	c.t.Cleanup(func() {
		_ = alive.Close()
		if err := sweeper.Wait(); err != nil {
			c.t.Errorf("remove the cluster: %v\n%s", err, &out)
		}
	})
	// PostgreSQL's user has to reach its own folder in there.
	c.must(os.Chmod(c.dir, 0o711))
}

// sweep removes the cgroups whose names start with prefix, and then the folders, when its input ends.
func sweep(prefix string, folders ...string) *exec.Cmd {
	return exec.CommandContext(context.Background(), "bash", append([]string{"-c", sweepScript, "sweep", prefix}, folders...)...)
}
