package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"bulkhead/servers/spec"
)

// wasm times a call that gets a fresh instance of a module, from the client and with no spare, against
// the restore alone of a guest for the same call.
func (b *bench) wasm(ctx context.Context) error {
	native, err := b.trivial()
	if err != nil {
		return err
	}
	o, err := b.startBulkhead(ctx)
	if err != nil {
		return err
	}
	perCall := func(def *spec.Definition) { def.Isolation = spec.IsolationCall }
	all, err := o.host(ctx, native, variant{name: "trivial-in-a-guest", shape: perCall})
	if err != nil {
		return err
	}
	for _, m := range []struct{ name, file string }{{"a-module-from-rust", "rust"}, {"trivial-as-a-module", "trivial"}, {"a-module-on-the-go-sdk", "go"}} {
		module, err := os.ReadFile(filepath.Join(b.root, ".cache/modules", m.file+".wasm"))
		if err != nil {
			return err
		}
		hosted, err := o.host(ctx, subject{name: m.name, source: spec.Source{Type: spec.SourceWasm, ModuleBase64: base64.StdEncoding.EncodeToString(module)}}, variant{name: m.name, shape: perCall})
		if err != nil {
			return err
		}
		all = append(all, hosted...)
	}
	before, err := readSteps(ctx, o.running)
	if err != nil {
		return err
	}
	sessions := map[*contender]session{}
	err = interleave(b.rounds, all, func(c *contender) (err error) {
		if err := b.settle(ctx, all); err != nil {
			return err
		}
		if sessions[c] == nil {
			if sessions[c], err = c.open(ctx); err != nil {
				return err
			}
		}
		start := time.Now()
		err = native.call(ctx, sessions[c])
		c.times = append(c.times, time.Since(start))
		return err
	})
	after, unread := readSteps(ctx, o.running)
	if err != nil || unread != nil {
		return errors.Join(err, unread)
	}
	var restore float64
	for _, name := range []string{"restore.machine", "restore.refresh", "restore.attach"} {
		restore += (after[name].total - before[name].total) / float64(after[name].times-before[name].times)
	}
	b.report.percentiles("A call with a sandbox of its own, and an empty pool", 90, all)
	b.report.say("\nOf the first, the guest's restore takes %.1f ms.", restore)
	// The SDK's time is that of its own packages' start, so it has no target.
	for _, c := range all[1:3] {
		b.report.atMost(fmt.Sprintf("A call on a fresh instance against a restore, %s", strings.TrimPrefix(c.name, "Bulkhead, ")), c.times.ms(50)/restore, 0.1)
	}
	return nil
}
