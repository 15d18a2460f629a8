package kubernetes

import (
	"context"
	_ "embed"
	"fmt"
	"net/http"
	"syscall"
	"time"
)

//go:embed node.sh
var nodeScript string

// Node is containerd, the kubelet and kube-proxy in namespaces of their own.
type Node struct {
	// Name is node-1 or node-2.
	Name, IP string

	c      *Cluster
	number int
	// Both are nil while the node is killed.
	init    *process
	network *namespace
}

func (c *Cluster) newNode(number int) *Node {
	n := &Node{Name: fmt.Sprint("node-", number), IP: nodeIP(number), c: c, number: number}
	c.t.Cleanup(n.Kill)
	return n
}

func (n *Node) cgroup() string { return n.c.name + "-" + n.Name }

// Kill is a loss of power. Every process of the node ends, and their peers hear
// nothing of it. The node's volumes and images are kept.
func (n *Node) Kill() {
	c := n.c
	c.t.Helper()
	if n.init == nil {
		return
	}
	// The link goes first, or the kernel would close the processes' connections politely.
	c.must(c.hub.links.LinkDel(n.cable()))
	_ = n.init.cmd.Process.Kill()
	if out, err := sweep(n.cgroup()).CombinedOutput(); err != nil {
		c.t.Fatalf("kill %s: %v\n%s", n.Name, err, out)
	}
	<-n.init.exited
	n.network.close()
	n.init, n.network = nil, nil
}

// Start boots a killed node, and returns when it is ready. Its pods then start again, with new addresses or their old ones.
func (n *Node) Start() {
	n.c.t.Helper()
	if n.init == nil {
		n.boot()
		n.awaitBoot()
	}
}

func (n *Node) boot() {
	c := n.c
	c.t.Helper()
	var err error
	n.network, err = newNamespace()
	c.must(err)
	n.connect(n.network)
	own := syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC, Unshareflags: syscall.CLONE_NEWNS}
	n.init = c.launch(n.network, n.Name, own, "env", "NODE="+n.Name, "NODE_IP="+n.IP, "NODE_PODS="+podsOf(n.number), "ALL_PODS="+podRange,
		"DNS="+hubIP, "CGROUP="+n.cgroup(), "PAUSE_IMAGE="+pauseTag, "bash", c.write(n.Name+".sh", nodeScript))
}

// awaitBoot asks the kubelet and kube-proxy too, since the API may not have noticed a short absence.
func (n *Node) awaitBoot() {
	n.c.t.Helper()
	for _, port := range []int{10248, 10256} {
		client := &http.Client{Transport: n.Transport(port), Timeout: 2 * time.Second}
		n.c.awaitProcess(n.init, func() error {
			req, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://node/healthz", nil)
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			if _ = resp.Body.Close(); resp.StatusCode != http.StatusOK {
				return fmt.Errorf("port %d says %s", port, resp.Status)
			}
			return nil
		})
	}
	n.AwaitReady(true)
}

// AwaitReady waits until Kubernetes says that the node is ready, or that it is not.
func (n *Node) AwaitReady(ready bool) {
	n.c.t.Helper()
	n.c.Await(n.Name, func() error {
		status, err := n.c.TryKubectl("get", "node", n.Name, `--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}`)
		if err == nil && (status == "True") != ready {
			err = fmt.Errorf("its Ready condition is %q", status)
		}
		return err
	})
}
