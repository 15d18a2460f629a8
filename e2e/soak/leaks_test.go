package soak

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"bulkhead/e2e/instance"
	"bulkhead/internal/inorder"
	"bulkhead/runtime/host"
	"bulkhead/runtime/runtimetest"
	"bulkhead/sandboxes"
)

// holdings counts what Bulkhead has of the host, by kind.
type holdings map[string]int

// slack is for the database's pool, which has up to 20 connections, and idle pollers.
var slack = holdings{"sockets": 20, "goroutines": 10}

func count(pattern string) int {
	found, _ := filepath.Glob(pattern)
	return len(found)
}

func (r *rig) holdings() (holdings, error) {
	data := r.running.DataDir
	h := holdings{
		"cgroups":  count("/sys/fs/cgroup/*/"+r.self.Name+"/sb*") + count("/sys/fs/cgroup/"+r.self.Name+"/sb*"),
		"machines": count(r.self.RunDir() + "/m/*"), "overlays": count(data + "/machines/sb*"),
		"sleeping states": count(data + "/sleeping/*/*"), "bakes": count(data + "/snapshots/baking-*"),
	}
	// How many stubs gVisor keeps for one guest varies, so they count as one.
	groups := map[string]bool{}
	for _, pid := range runtimetest.Processes(r.self) {
		text, _ := os.ReadFile("/proc/" + pid + "/cgroup")
		_, group, _ := strings.Cut(string(text), r.self.Name)
		group, _, _ = strings.Cut(group, "\n")
		groups[group] = true
	}
	h["sandboxes with processes"] = len(groups)
	h.addProcess(r.running.PID(), r.self)
	for _, role := range []string{instance.Front, instance.Worker, instance.Egress} {
		h.addProcess(r.running.Role(role), r.self)
	}
	metrics, err := r.running.Metrics(r.Context())
	if err == nil {
		h["goroutines"] = int(metrics["go_goroutines"].GetMetric()[0].GetGauge().GetValue())
	}
	return h, err
}

func (h holdings) addProcess(pid int, self host.Instance) {
	proc := fmt.Sprint("/proc/", pid)
	tasks, _ := filepath.Glob(proc + "/task/*/children")
	for _, task := range tasks {
		children, _ := os.ReadFile(task)
		h["children"] += len(strings.Fields(string(children)))
	}
	mounts, _ := os.ReadFile(proc + "/mounts")
	h["mounts"] += strings.Count(string(mounts), self.Name) + strings.Count(string(mounts), self.DataDir)
	descriptors, _ := filepath.Glob(proc + "/fd/*")
	for _, fd := range descriptors {
		switch target, _ := os.Readlink(fd); {
		case strings.HasPrefix(target, "socket:"):
			h["sockets"]++
		case strings.HasPrefix(target, "net:"):
			h["namespaces"]++
			h["links"] += links(fd)
		case !strings.HasSuffix(target, ".journal"): // That of usage comes and goes.
			h["other descriptors"]++
		}
	}
}

func links(namespace string) int {
	ns, err := netns.GetFromPath(namespace)
	if err != nil {
		return 0 // It has just been closed.
	}
	defer func() { _ = ns.Close() }()
	handle, err := netlink.NewHandleAt(ns)
	if err != nil {
		return 0
	}
	defer handle.Close()
	all, _ := handle.LinkList()
	return len(all)
}

// rest stops every sandbox but the sleeper's, and returns an error until that is asleep.
func (r *rig) rest() error {
	for _, tm := range r.teams {
		var live struct{ Items []sandboxes.Record }
		if err := tm.Do(r.Context(), http.MethodGet, "/servers/work/sandboxes", nil, &live); err != nil {
			return err
		}
		for _, box := range live.Items {
			_ = tm.Do(r.Context(), http.MethodDelete, "/servers/work/sandboxes/"+box.ID, nil, nil) // It may have just ended.
		}
	}
	var live struct{ Items []sandboxes.Record }
	err := r.teams[0].Do(r.Context(), http.MethodGet, "/servers/sleepy/sandboxes", nil, &live)
	if err == nil && (len(live.Items) != 1 || live.Items[0].State != sandboxes.Asleep) {
		return fmt.Errorf("the sleeper's server has %+v", live.Items)
	}
	pool, poolErr := r.teams[0].Pool(r.Context(), "sleepy")
	if poolErr == nil && (pool.Spare != 1 || pool.Starting+pool.InUse > 0) {
		return fmt.Errorf("the sleeper's pool is %+v", pool)
	}
	return errors.Join(err, poolErr)
}

func (r *rig) checkLeaks() {
	r.Eventually(r.rest)
	r.Eventually(func() error {
		instance.HangUp()
		now, err := r.holdings()
		if r.usual == nil && err == nil {
			// The spare, and a machine that each tenant keeps prepared.
			if now["sandboxes with processes"] != 1 || now["cgroups"] == 0 || now["machines"] != 1+len(r.teams) || now["links"] == 0 {
				return fmt.Errorf("an idle Bulkhead holds %v", now)
			}
			r.usual = now
			r.T.Logf("an idle Bulkhead holds %v", now)
		}
		for kind, n := range inorder.Map(now) {
			if n > r.usual[kind]+slack[kind] {
				err = errors.Join(err, fmt.Errorf("%d %s, and at the start %d", n, kind, r.usual[kind]))
			}
		}
		return err
	})
}
