package kubernetes

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// commandTimeout is longer than the waits that tests ask of kubectl and helm.
const commandTimeout = 20 * time.Minute

// Kubectl runs kubectl, and returns its standard output without the space around it.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	out, err := c.TryKubectl(args...)
	c.must(err)
	return out
}

// TryKubectl is Kubectl for a command that may fail. The error holds all that it printed.
func (c *Cluster) TryKubectl(args ...string) (string, error) {
	return c.run("", c.tool("kubectl"), args...)
}

// Helm runs helm, as Kubectl runs kubectl.
func (c *Cluster) Helm(args ...string) string {
	c.t.Helper()
	out, err := c.TryHelm(args...)
	c.must(err)
	return out
}

// TryHelm is Helm for a command that may fail.
func (c *Cluster) TryHelm(args ...string) (string, error) { return c.run("", c.tool("helm"), args...) }

// Apply gives YAML or JSON to `kubectl apply`.
func (c *Cluster) Apply(manifest string, flags ...string) {
	c.t.Helper()
	c.must(c.TryApply(manifest, flags...))
}

// TryApply is Apply for objects that may be refused.
func (c *Cluster) TryApply(manifest string, flags ...string) error {
	_, err := c.run(manifest, c.tool("kubectl"), append([]string{"apply", "--filename=-"}, flags...)...)
	return err
}

// run runs a program in the hub, from the test's working folder.
func (c *Cluster) run(input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.environment(), strings.NewReader(input), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	err := c.hub.do(cmd.Run)
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}
