package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"bulkhead/e2e/instance"
	"bulkhead/servers/spec"
)

const (
	benchPolicy = `{"rules":[{"name":"no-secrets","when":"has(args.path) && args.path.startsWith('/etc')","effect":"deny"}],
		"data_rules":[{"name":"credentials","direction":"both","class":"credential","action":"redact"},{"name":"people","direction":"both","class":"personal","action":"redact"}]}`
	benchPlan = `{"name":"bench","prices":{"tool_calls":{"price":1,"per":1000},"gib_seconds":{"price":1,"per":3600}},"limits":{"sandboxes":2000,"calls_per_minute":10000000}}`
)

// ours is a tenant of a running Bulkhead, with a rule, data rules, a plan and a budget.
type ours struct {
	*instance.Tenant
	running  *instance.Instance
	agentKey string
}

func (b *bench) startBulkhead(ctx context.Context, flags ...string) (*ours, error) {
	dir, err := b.tempDir()
	if err == nil {
		err = borrowImages(b.root, dir)
	}
	if err != nil {
		return nil, err
	}
	limit := time.Minute * patience()
	args := []string{"--driver", b.driver, "--start-timeout", limit.String(), "--answer-timeout", limit.String(), "--build-timeout", (20 * limit).String()}
	running, err := instance.Start(ctx, instance.Options{Binary: filepath.Join(b.root, "bin/bulkhead"), DataDir: dir, ServeArgs: append(args, flags...)})
	if err != nil {
		return nil, err
	}
	b.cleanup.Push(running.Stop)
	if err := putPlan(ctx, running, dir); err != nil {
		return nil, err
	}
	return join(ctx, running, "bench")
}

// restart stops Bulkhead, and starts it again after meanwhile.
func (b *bench) restart(ctx context.Context, o *ours, meanwhile func() error) (err error) {
	if err := o.running.Stop(); err != nil {
		return err
	}
	if err := meanwhile(); err != nil {
		return err
	}
	if o.running, err = instance.Start(ctx, o.running.Options); err != nil {
		return err
	}
	b.cleanup.Push(o.running.Stop)
	o.URL = o.running.URL
	return nil
}

// tempDir returns a folder that lasts as long as the section.
func (b *bench) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "bulkhead-bench-")
	if err == nil {
		b.cleanup.Push(func() error { return os.RemoveAll(dir) })
	}
	return dir, err
}

// putPlan passes the plan through a file in dir.
func putPlan(ctx context.Context, running *instance.Instance, dir string) error {
	plan := filepath.Join(dir, "plan.json")
	err := os.WriteFile(plan, []byte(benchPlan), 0o600)
	if err == nil {
		_, err = running.Admin(ctx, "plan", "put", plan)
	}
	return err
}

func join(ctx context.Context, running *instance.Instance, slug string) (*ours, error) {
	tenant, err := running.CreateTenant(ctx, slug)
	if err == nil {
		_, err = running.Admin(ctx, "plan", "assign", slug, "bench")
	}
	if err != nil {
		return nil, err
	}
	var agent struct{ Key string }
	err = errors.Join(tenant.Do(ctx, http.MethodPut, "/policy", benchPolicy, nil), tenant.Do(ctx, http.MethodPut, "/budget", `{"amount":100000000,"hard_stop":true}`, nil),
		tenant.Do(ctx, http.MethodPost, "/keys", `{"name":"agent"}`, &agent))
	return &ours{tenant, running, agent.Key}, err
}

// variant is a server's settings, under a name.
type variant struct {
	name  string
	warm  int
	shape func(*spec.Definition)
}

func drowsy(def *spec.Definition) { def.Timeouts.SleepSeconds = 1 }

// host builds a server for each variant.
func (o *ours) host(ctx context.Context, s subject, variants ...variant) (all []*contender, _ error) {
	for _, v := range variants {
		def := spec.NewDefinition()
		def.Name, def.Source, def.Pool, def.Limits.MemoryMB = v.name, s.source, spec.Pool{Warm: v.warm, Min: v.warm}, 256
		if def.Timeouts.SleepSeconds = 1200; v.shape != nil {
			v.shape(&def)
		}
		if err := o.Do(ctx, http.MethodPost, "/servers", def, nil); err != nil {
			return nil, err
		}
	}
	for _, v := range variants {
		built, err := o.Built(ctx, v.name)
		if err != nil || built.Status != spec.Ready {
			return nil, errors.Join(fmt.Errorf("%s was not built: %s\n%s", s.name, built.Error, built.Stderr), err)
		}
		c := overHTTP("Bulkhead, "+strings.ReplaceAll(v.name, "-", " "), o.MCPURL(v.name), o.agentKey)
		c.settle = func(ctx context.Context) error {
			return instance.Until(ctx, func() (bool, error) {
				pool, err := o.Pool(ctx, v.name)
				return pool.Spare == v.warm+pool.Extra && pool.Starting+pool.InUse == 0, err
			})
		}
		all = append(all, c)
	}
	return all, nil
}

// hostTrivial starts a Bulkhead with the trivial server.
func (b *bench) hostTrivial(ctx context.Context, v variant) (*ours, subject, *contender, error) {
	s, err := b.trivial()
	if err != nil {
		return nil, s, nil, err
	}
	o, err := b.startBulkhead(ctx)
	if err != nil {
		return nil, s, nil, err
	}
	hosted, err := o.host(ctx, s, v)
	if err != nil {
		return nil, s, nil, err
	}
	return o, s, hosted[0], nil
}

// status returns a figure of /proc/PID/status, in MB, added up over Bulkhead's four processes.
func (o *ours) status(field string) (float64, error) { return statusOf(field, o.processes()...) }

func statusOf(field string, pids ...int) (total float64, _ error) {
	for _, pid := range pids {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		var kB float64
		if _, rest, _ := strings.Cut(string(text), field+":"); err == nil {
			_, err = fmt.Sscan(rest, &kB)
		}
		if total += kB * 1024 / 1e6; err != nil {
			return 0, err
		}
	}
	return total, nil
}

func (o *ours) processes() []int {
	return []int{o.running.PID(), o.running.Role(instance.Front), o.running.Role(instance.Worker), o.running.Role(instance.Egress)}
}

// borrowImages links to the images that the tests have built, if there are any.
// Bulkhead builds what it doesn't find.
func borrowImages(root, dataDir string) error {
	cached, _ := filepath.Glob(filepath.Join(cmp.Or(os.Getenv("BULKHEAD_TEST_IMAGES"), filepath.Join(root, ".cache/images")), "*.erofs")) // The pattern is valid.
	err := os.MkdirAll(filepath.Join(dataDir, "images"), 0o700)
	for _, image := range cached {
		if target := filepath.Join(dataDir, "images", filepath.Base(image)); os.Link(image, target) != nil {
			err = errors.Join(err, os.Symlink(image, target))
		}
	}
	return err
}
