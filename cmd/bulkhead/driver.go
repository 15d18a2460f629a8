package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/firecracker"
	"bulkhead/runtime/firecracker/parts"
	"bulkhead/runtime/gvisor"
	"bulkhead/runtime/image"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/wasm"
)

const autoDriver = "auto"

var driverNames = []string{autoDriver, firecracker.Name, gvisor.Name}

func checkDriverName(name string) error {
	if !slices.Contains(driverNames, name) {
		return fmt.Errorf("--driver %q is not one of %s", name, strings.Join(driverNames, ", "))
	}
	return nil
}

type gvisorFlags struct{ runsc string }

func (g *gvisorFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&g.runsc, "runsc", "", "the path of your own gVisor, with its gvisor-bin folder beside it (default: the one beside this program)")
}

func (g gvisorFlags) check(ctx context.Context) (string, error) {
	bin, err := binDir()
	if err != nil {
		return "", err
	}
	return gvisor.Config{BinDir: bin, Runsc: g.runsc}.Check(ctx)
}

type firecrackerFlags struct {
	firecrackerDir string
	probeTimeout   time.Duration
}

func (f *firecrackerFlags) addFlags(flags *pflag.FlagSet) {
	f.addDirFlag(flags)
	// A host that needs longer than this to boot a guest is better off on gVisor.
	flags.DurationVar(&f.probeTimeout, "probe-timeout", 5*time.Second, "how long --driver auto waits for a Firecracker guest to boot")
}

func (f *firecrackerFlags) addDirFlag(flags *pflag.FlagSet) {
	flags.StringVar(&f.firecrackerDir, "firecracker-dir", "", "a folder that holds firecracker and jailer (default: the release that make setup installs)")
}

func (f *firecrackerFlags) config() (firecracker.Config, error) {
	bin, err := binDir()
	return firecracker.Config{Dir: cmp.Or(f.firecrackerDir, parts.InstalledDir(bin)), BinDir: bin}, err
}

// openDrivers returns all that the worker offers, the default first, and a sentence for tenants on why
// it is that one. The details, which name host paths, are printed for the operator.
func (p *workerRole) openDrivers(ctx context.Context, site *driverkit.Site, images *image.Store) (all []sandbox.Driver, reason string, _ error) {
	config, err := p.config()
	if err != nil {
		return nil, "", err
	}
	if p.driver == firecracker.Name { // The operator wants nothing weaker.
		microVMs, err := openFirecracker(ctx, site, config, images, p.limits.StartTimeout)
		if err != nil {
			return nil, "", fmt.Errorf("--driver firecracker can't be used: %w\nRun `bulkhead doctor`, or use --driver gvisor", err)
		}
		return []sandbox.Driver{microVMs}, "Firecracker was chosen with --driver.", nil
	}
	microVMs, noMicroVMs := openFirecracker(ctx, site, config, images, p.probeTimeout)
	kernels, err := gvisor.Open(ctx, site, gvisor.Config{BinDir: config.BinDir, Runsc: p.runsc})
	switch auto := p.driver == autoDriver; {
	case ctx.Err() != nil:
		return nil, "", context.Cause(ctx)
	case auto && noMicroVMs == nil:
		if all, reason = []sandbox.Driver{microVMs}, "A probe guest booted, so sandboxes are microVMs."; err == nil {
			all = append(all, kernels) // For what went to sleep on it.
		}
	case err != nil:
		return nil, "", err
	case auto:
		p.say("Not using Firecracker: %v", noMicroVMs)
		all, reason = []sandbox.Driver{kernels}, whyNoFirecracker(noMicroVMs)
	case noMicroVMs == nil:
		all, reason = []sandbox.Driver{kernels, microVMs}, "gVisor was chosen with --driver. A server that demands a microVM gets one."
	default:
		all, reason = []sandbox.Driver{kernels}, "gVisor was chosen with --driver."
	}
	modules, err := wasm.Open(site, config.BinDir)
	if err != nil {
		p.say("WebAssembly modules will always run inside a guest: %v", err)
		return all, reason, nil
	}
	return append(all, modules), reason, nil
}

func whyNoFirecracker(err error) string {
	switch {
	case errors.Is(err, errProbe):
		return "Firecracker's probe guest did not boot on this host."
	case errors.Is(err, firecracker.ErrNoKVM):
		return "This host has no KVM, which Firecracker needs."
	}
	return "Firecracker is not set up on this host."
}

var errProbe = errors.New("a probe guest did not boot")

// openFirecracker boots a guest, because a /dev/kvm that opens may still run none.
func openFirecracker(ctx context.Context, site *driverkit.Site, config firecracker.Config, images *image.Store, timeout time.Duration) (sandbox.Driver, error) {
	driver, err := firecracker.Open(ctx, site, config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %s", timeout))
	defer cancel()
	if err := driverkit.Probe(ctx, driver, images.System, images.Base); err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, errors.Join(fmt.Errorf("%w: %w", errProbe, err), driver.Close())
	}
	return driver, nil
}
