package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"bulkhead/e2e/instance"
)

// baseline is the release that some figures are measured against. `make releases` builds it.
const baseline = "0c912e2"

// startBoth starts this Bulkhead and then the baseline, each with its own database and the same tenant.
func (b *bench) startBoth(ctx context.Context) (both [2]*ours, err error) {
	if b.driver != "gvisor" {
		b.report.say("\nThe next figures are of gVisor, since the build of %s has no other driver.", baseline)
		b.driver = "gvisor"
	}
	if both[0], err = b.startBulkhead(ctx); err == nil {
		both[1], err = b.startBaseline(ctx)
	}
	return both, err
}

// bothNames are those of startBoth's results.
var bothNames = [2]string{"This build", baseline}

func (b *bench) startBaseline(ctx context.Context) (*ours, error) {
	root := filepath.Join(b.root, ".cache/releases", baseline)
	dir, err := b.tempDir()
	if err == nil {
		err = os.Mkdir(filepath.Join(dir, "images"), 0o700)
	}
	if err != nil {
		return nil, err
	}
	bases, _ := filepath.Glob(filepath.Join(root, "images/base-*.erofs")) // The pattern is valid.
	for _, base := range bases {
		_ = os.Link(base, filepath.Join(dir, "images", filepath.Base(base))) // Without it, the image is built.
	}
	running, err := instance.Start(ctx, instance.Options{Binary: filepath.Join(root, "bin/bulkhead"), DataDir: dir, ServeArgs: []string{"--driver", "gvisor"}})
	if err != nil {
		return nil, fmt.Errorf("%s, which `make releases` builds: %w", baseline, err)
	}
	b.cleanup.Push(running.Stop)
	if err := putPlan(ctx, running, dir); err != nil {
		return nil, err
	}
	return join(ctx, running, "bench")
}

// object is plain JSON, since today's types have fields that the baseline refuses.
type object = map[string]any

func packageOf(s subject) object {
	return object{"type": s.source.Type, "package": s.source.Package, "version": s.source.Version}
}
