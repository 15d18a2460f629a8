package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"bulkhead/e2e/instance"
	"bulkhead/sandboxes/ondemand"
)

// machineBench times the sandbox API. After its first error, it does nothing.
type machineBench struct {
	running *instance.Instance
	tenant  *instance.Tenant
	err     error
}

// request returns the sandbox that a request made or named, and adds its time to c.
func (b *machineBench) request(ctx context.Context, c *contender, method, path string, body any) string {
	var reply struct {
		ID    string
		Items []struct{ ID string }
	}
	if start := time.Now(); b.err == nil {
		if b.err = b.tenant.Do(ctx, method, "/sandboxes"+path, body, &reply); c != nil {
			c.times = append(c.times, time.Since(start))
		}
	}
	if len(reply.Items) > 0 {
		return reply.Items[0].ID
	}
	return reply.ID
}

func (b *machineBench) expect(ctx context.Context, id, command, want string) {
	var reply struct{ Stdout string }
	if b.err == nil {
		b.err = b.tenant.Do(ctx, http.MethodPost, "/sandboxes/"+id+"/exec", map[string]any{"command": command, "timeout_seconds": 60 * patience()}, &reply)
	}
	if b.err == nil && reply.Stdout != want {
		b.err = fmt.Errorf("%q printed %q, not %q", command, reply.Stdout, want)
	}
}

// finish checks that a sandbox works, and kills it.
func (b *machineBench) finish(ctx context.Context, id, note string) {
	if b.expect(ctx, id, "cat note 2>/dev/null; printf alive", note+"alive"); b.err == nil {
		b.err = b.tenant.Do(ctx, http.MethodDelete, "/sandboxes/"+id, nil, nil)
	}
}

func (b *machineBench) steps(ctx context.Context) (steps map[string]step) {
	if b.err == nil {
		steps, b.err = readSteps(ctx, b.running)
	}
	return steps
}

// machines times create, fork and wake. A cold start is only the boot that a new
// template's bake begins with, as the metrics have it, so no request's time counts for it.
func (b *bench) machines(ctx context.Context) error {
	o, err := b.startBulkhead(ctx)
	if err != nil {
		return err
	}
	return (&machineBench{running: o.running, tenant: o.Tenant}).run(ctx, b.options, b.report)
}

func (b *machineBench) run(ctx context.Context, o options, r *report) error {
	cold, warm := &contender{name: "cold start"}, &contender{name: "create, warm pool"}
	restore, fork, wake := &contender{name: "create, by a restore"}, &contender{name: "fork"}, &contender{name: "wake"}
	for round := 0; round <= min(o.rounds, 10) && b.err == nil; round++ {
		// Limits that differ by a megabyte make a template with no snapshot, and no pool.
		unpooled := ondemand.Spec{Limits: ondemand.Limits{DiskMB: ondemand.UsualLimits.DiskMB + 1 + round}}
		before := b.steps(ctx)
		id := b.request(ctx, nil, http.MethodPost, "", unpooled)
		after, booted := b.steps(ctx), 0.0
		for _, name := range []string{"boot.machine", "boot.setup"} {
			booted += after[name].total - before[name].total
		}
		cold.times = append(cold.times, time.Duration(booted*float64(time.Millisecond)))
		b.finish(ctx, id, "")

		time.Sleep(o.pause * patience())
		b.finish(ctx, b.request(ctx, restore, http.MethodPost, "", unpooled), "")
		time.Sleep(o.pause * patience())
		id = b.request(ctx, warm, http.MethodPost, "", nil)
		b.expect(ctx, id, "printf kept >note", "")
		time.Sleep(2 * o.pause * patience()) // The pool refills.
		b.finish(ctx, b.request(ctx, fork, http.MethodPost, "/"+id+"/fork", nil), "kept")
		b.request(ctx, nil, http.MethodPost, "/"+id+"/pause", nil)
		time.Sleep(o.pause * patience())
		b.finish(ctx, b.request(ctx, wake, http.MethodPost, "/"+id+"/resume", nil), "kept")
		if round == 0 {
			cold.times, warm.times, restore.times, fork.times, wake.times = nil, nil, nil, nil, nil
		}
	}
	if b.err != nil {
		return b.err
	}
	r.percentiles("The sandbox API, template base", 90, []*contender{cold, warm, restore, fork, wake})
	r.atMost("Sandbox API: warm create, against a cold start", warm.times.ms(50)/cold.times.ms(50), 0.05)
	r.atMost("Sandbox API: fork, against a restore", fork.times.ms(50)/restore.times.ms(50), 2)
	return nil
}
