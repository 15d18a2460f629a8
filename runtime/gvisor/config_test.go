package gvisor_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/gvisor"
	"bulkhead/runtime/host"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

var helpers = []string{"gvisor_sentry", "gvisor-sentry-prewarmer", "gvisor-proc-umounter", "runsc-fd-parking"}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// release makes a runsc that only says its version, and returns its path.
func release(t *testing.T, says string, helpers []string) string {
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, "gvisor-bin"), 0o755))
	for _, name := range helpers {
		check(t, os.WriteFile(filepath.Join(dir, "gvisor-bin", name), nil, 0o755))
	}
	path := filepath.Join(dir, "runsc-of-ours")
	check(t, os.WriteFile(path, []byte("#!/bin/sh\necho '"+says+"'\n"), 0o755))
	return path
}

func TestAnOperatorsRunscIsChecked(t *testing.T) {
	link := filepath.Join(t.TempDir(), "runsc")
	check(t, os.Symlink(release(t, "runsc version release-20270104.2", helpers), link))
	for _, c := range []struct{ runsc, found, refusal string }{
		{runsc: release(t, "runsc version release-20270104.0", helpers), found: "version 20270104,"},
		{runsc: link, found: "version 20270104.2,"},
		{runsc: release(t, "runsc version v0.0.0-20261203234649-79e94b173005", helpers), found: "version 20261203,"},
		{runsc: release(t, "runsc version VERSION_MISSING", helpers), found: "version " + gvisor.Versions.First},
		{runsc: link + "-absent", refusal: "runsc is missing"},
		{runsc: t.TempDir(), refusal: "is not a program"},
		{runsc: release(t, "runsc version release-20270104.0", helpers[1:]), refusal: "lacks its helpers"},
		{runsc: release(t, "runsc version release-20260105.0", helpers), refusal: "is too old: it is gVisor 20260105"},
		{runsc: release(t, "runc version 1.2.0", helpers), refusal: "is not gVisor's runsc"},
	} {
		found, err := gvisor.Config{Runsc: c.runsc}.Check(t.Context())
		if c.refusal == "" && (err != nil || !strings.Contains(found, c.found)) || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%+v: %q, %v", c, found, err)
		}
	}
}

func TestTheDriverFollowsAnOperatorsRunsc(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs root")
	}
	describe := func(runsc string) sandbox.DriverInfo {
		instance, err := host.NewInstance(t.TempDir())
		check(t, err)
		site, err := driverkit.Open(instance)
		check(t, err)
		driver, err := gvisor.Open(t.Context(), site, gvisor.Config{Runsc: runsc})
		check(t, site.Close())
		check(t, err)
		return driver.Info()
	}
	first, second := describe(release(t, "runsc version release-20270104.0", helpers)), describe(release(t, "runsc version release-20270111.0", helpers))
	if first.Version != "20270104" || second.Version != "20270111" || first.Fingerprint == second.Fingerprint {
		t.Errorf("two releases are %+v and %+v", first, second)
	}

	// The real one, on another filesystem than the data folder, and removed once the driver is open.
	elsewhere, err := os.MkdirTemp("/dev/shm", "bulkhead-runsc-") //nolint:usetesting // The filesystem matters.
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(elsewhere) })
	bin, runsc := runtimetest.BinDir(t), filepath.Join(elsewhere, "runsc-of-ours")
	check(t, os.CopyFS(filepath.Join(elsewhere, "gvisor-bin"), os.DirFS(filepath.Join(bin, "gvisor-bin"))))
	program, err := os.ReadFile(filepath.Join(bin, "runsc"))
	check(t, err)
	check(t, os.WriteFile(runsc, program, 0o700))
	m := runtimetest.NewOn(t, func(t testing.TB, site *driverkit.Site) (sandbox.Driver, error) {
		return gvisor.Open(t.Context(), site, gvisor.Config{Runsc: runsc})
	})
	check(t, os.RemoveAll(elsewhere))
	box, err := m.Launch(t.Context(), "acme", sandbox.Template{Limits: runtimetest.Limits, Bare: true}, nodes.For{})
	check(t, err)
	id, err := box.Sleep(t.Context())
	check(t, err)
	box, err = m.Wake(t.Context(), "acme", node.Wake{State: id}, sandbox.Egress{}, nodes.For{})
	check(t, err)
	if exit, err := box.Exec(t.Context(), sandbox.Process{Argv: []string{"true"}, Dir: "/"}, nil, nil, nil); err != nil || !exit.OK() {
		t.Errorf("a command in the woken sandbox %s: %v", exit, err)
	}
}
