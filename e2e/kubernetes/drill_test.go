//go:build kubernetes

package kubernetes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/e2e/drill"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/witness"
	"bulkhead/runtime/runtimetest"
)

const (
	fronts   = "--selector=app.kubernetes.io/component=front"
	nodePort = 30080
	values   = `domain: bulkhead.test
https: false
service: {type: NodePort, nodePort: %d}
front: &role
  resources: {requests: {cpu: 50m, memory: 64Mi}}
  extraEnv: [{name: BULKHEAD_EGRESS_ALLOW_PRIVATE, value: %q}, {name: BULKHEAD_EGRESS_RESOLVE, value: %q}]
worker:
  <<: *role
  driver: gvisor
`
)

// release is the chart as installed, behind a load balancer.
type release struct {
	*Cluster
	flags []string
	url   string
}

func install(t *testing.T, c *Cluster, w *witness.Witness) release {
	egress := w.Flags()
	r := release{Cluster: c, flags: slices.Concat([]string{"b", c.Chart(), "--wait", "--timeout=6m", "--values=" + c.write("values.yaml", fmt.Sprintf(values, nodePort, egress[1], egress[3]))}, c.Prepare("default"))}
	var backends []instance.Dial
	for i, node := range c.Nodes {
		// Nothing here reaches Debian's mirror.
		runtimetest.SeedDataDir(t, node.NewVolume("default", fmt.Sprint("data-b-worker-", i)).Dir)
		backends = append(backends, node.Dialer(nodePort))
	}
	c.Helm(append([]string{"install"}, r.flags...)...)
	// As under a cloud's load balancer, which checks each node by itself.
	c.Kubectl("patch", "service", "b-front", `--patch={"spec":{"externalTrafficPolicy":"Local"}}`)
	balancer, err := instance.Balance(t.Context(), backends...)
	c.must(err)
	t.Cleanup(balancer.Close)
	r.url = balancer.URL
	r.awaitWhole()
	return r
}

func (r release) command(args ...string) (string, error) {
	return r.TryKubectl(append([]string{"exec", "deployment/b-front", "--", "bulkhead"}, args...)...)
}

// awaitWhole waits for a front and a worker on each node, and for doctor to find nothing wrong.
func (r release) awaitWhole() {
	r.t.Helper()
	r.Await("a front on each node", func() error {
		placed := strings.Fields(r.Kubectl("get", "pods", fronts, `--output=jsonpath={range .items[*]}{.metadata.name} {.spec.nodeName} {end}`))
		if len(placed) == 4 && placed[1] != placed[3] {
			return nil
		}
		if len(placed) == 4 { // Kubernetes moves no pod back to a node that has returned.
			r.Kubectl("delete", "pod", placed[0])
		}
		return fmt.Errorf("the fronts are %q", placed)
	})
	r.Await("a whole cluster", func() error {
		_, err := r.TryKubectl("wait", "--for=condition=Ready", "--timeout=10s", "pods", "--selector=app.kubernetes.io/component in (front, worker)")
		if err != nil {
			return err
		}
		for _, pod := range strings.Fields(r.Kubectl("get", "pods", fronts, "--output=name")) {
			if printed, err := r.TryKubectl("exec", pod, "--", "bulkhead", "doctor"); err != nil || !strings.Contains(printed, "all 2 answer") || !strings.Contains(printed, "2 alive") {
				return fmt.Errorf("doctor says %s: %w", printed, err)
			}
		}
		return nil
	})
}

// busiest returns the node whose worker has most sandboxes.
func (r release) busiest() *Node {
	counts := map[*Node]int{}
	for i, node := range r.Nodes {
		counts[node] = strings.Count(r.Kubectl("exec", fmt.Sprint("b-worker-", i), "--", "ls", "/var/lib/bulkhead/machines"), "sb")
	}
	return slices.MaxFunc(r.Nodes, func(a, b *Node) int { return counts[a] - counts[b] })
}

func TestFaultsUnderLoad(t *testing.T) {
	c := Start(t)
	w := witness.Serve(t, c.Listen())
	r := install(t, c, w)
	c.Kubectl("exec", "b-worker-0", "--", "bulkhead", "doctor")
	d := drill.New(t, w, r.url, r.command)

	d.Run("each front's pod is deleted", drill.Nothing, func() {
		for _, pod := range strings.Fields(c.Kubectl("get", "pods", fronts, "--output=name")) {
			c.Kubectl("delete", pod)
			r.awaitWhole()
		}
	})
	d.Run("a node is drained", drill.Nothing, func() {
		node := r.busiest()
		c.Kubectl("drain", node.Name, "--delete-emptydir-data", "--timeout=4m")
		d.AwaitService()
		d.WakeSleepers()
		c.Kubectl("uncordon", node.Name)
		r.awaitWhole()
	})
	d.Run("a node is killed", drill.AwakeSandboxes, func() {
		node := r.busiest()
		node.Kill()
		d.AwaitService()
		d.WakeSleepers()
		node.Start()
		r.awaitWhole()
	})
	d.Run("a node is cut off and healed", drill.AwakeSandboxes, func() {
		node := r.busiest()
		node.Cut()
		d.AwaitService()
		d.WakeSleepers()
		node.AwaitReady(false)
		node.Heal()
		node.AwaitReady(true)
		r.awaitWhole()
	})
	d.Run("PostgreSQL is killed and restarts", drill.Calls, func() {
		c.Postgres.Stop()
		time.Sleep(8 * time.Second) // Longer than a lease.
		c.Postgres.Start()
		r.awaitWhole()
	})
	d.Run("S3 is killed and restarts", drill.Nothing, func() {
		c.S3.Stop()
		d.AwaitService()
		c.S3.Start()
	})
	d.Run("an upgrade rolls", drill.Nothing, func() {
		uids := func() []string {
			return strings.Fields(c.Kubectl("get", "pods", "--selector=app.kubernetes.io/component in (front, worker)", "--output=jsonpath={.items[*].metadata.uid}"))
		}
		before := uids()
		c.Helm(slices.Concat([]string{"upgrade", "--set-string=front.podAnnotations.round=2,worker.podAnnotations.round=2"}, r.flags)...)
		c.Kubectl("rollout", "status", "statefulset/b-worker", "--timeout=5m")
		r.awaitWhole()
		if slices.ContainsFunc(uids(), func(uid string) bool { return slices.Contains(before, uid) }) {
			t.Error("the upgrade left a pod as it was")
		}
	})
}
