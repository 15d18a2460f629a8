package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bulkhead/cmd/bulkhead/supervisor"
	"bulkhead/internal/certs"
	"bulkhead/internal/undo"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/host"
	"bulkhead/runtime/image"
	"bulkhead/runtime/wasm"
	"bulkhead/runtime/worker"
)

// workerSettings are the flags that the worker gets. None of them is a secret.
type workerSettings struct {
	firecrackerFlags
	gvisorFlags
	driver string
	egress egressFlags
	logs   logFlags
	users  userFlags
	limits worker.Config
	// dir is --data-dir, which the other commands have with --database-url.
	dir string
}

func (s *workerSettings) addFlags(flags *pflag.FlagSet) {
	s.firecrackerFlags.addFlags(flags)
	s.gvisorFlags.addFlags(flags)
	s.egress.addFlags(flags)
	s.logs.addFlags(flags)
	s.users.addFlags(flags)
	flags.StringVar(&s.driver, "driver", autoDriver, "the default sandbox driver: "+strings.Join(driverNames, ", "))
	flags.IntVar(&s.limits.DiskBudgetMB, "disk-budget-mb", 0, "what images and baked snapshots may take (default: 25% of the data folder's filesystem)")
	flags.IntVar(&s.limits.TenantDiskMB, "tenant-disk-mb", 0, "the most disk that one tenant may take (default: four times what stays free above the reserve)")
	flags.IntVar(&s.limits.DiskReserveMB, "disk-reserve-mb", 0, "the disk that is kept for the database and the journals (default: 5% of the data folder's filesystem, up to 2 GiB)")
	flags.IntVar(&s.limits.MemoryMB, "sandbox-memory-mb", 0, "the memory that all sandboxes together may use (default: 80% of the host's, and at most 90%)")
	flags.DurationVar(&s.limits.StartTimeout, "start-timeout", worker.DefaultStartTimeout, "the time limit of a sandbox's boot, restore or snapshot, and of a server's start; a guest that is silent for half of it is killed")
	flags.DurationVar(&s.limits.DormantAfter, "pool-dormant-after", worker.DefaultDormantAfter, "how long a pool goes unused before it shrinks to its minimum")
}

func (s *workerSettings) addOwnFlags(flags *pflag.FlagSet) {
	s.addFlags(flags)
	addDataDirFlag(flags, &s.dir)
}

func (s *workerSettings) check() error {
	var errs []error
	if s.limits.MemoryMB < 0 {
		errs = append(errs, errors.New("--sandbox-memory-mb can't be negative"))
	}
	for name, mb := range map[string]int{"disk-budget-mb": s.limits.DiskBudgetMB, "tenant-disk-mb": s.limits.TenantDiskMB, "disk-reserve-mb": s.limits.DiskReserveMB} {
		if mb < 0 || mb > 1<<40 {
			errs = append(errs, fmt.Errorf("--%s must be from 0 to 2^40", name))
		}
	}
	return errors.Join(append(errs, checkTimeouts(map[string]time.Duration{"start-timeout": s.limits.StartTimeout, "pool-dormant-after": s.limits.DormantAfter}), s.logs.check(), s.egress.load(), checkDriverName(s.driver))...)
}

// workerRole wires the worker's parts together. Each pushes its own end onto stop.
type workerRole struct {
	workerSettings
	joining joinFlags
	cmd     *cobra.Command
	log     *slog.Logger
	stop    undo.Stack
}

// joinFlags make a worker one of a cluster's.
type joinFlags struct {
	nodeFlags
	storeFlags
	listen                     string
	drainTimeout, sleepTimeout time.Duration
}

func (f *joinFlags) addFlags(flags *pflag.FlagSet) {
	f.addNodeFlags(flags)
	f.addStoreFlags(flags)
	flags.StringVar(&f.listen, "listen", ":7443", "the address at which fronts reach it")
	flags.DurationVar(&f.drainTimeout, "drain-timeout", 30*time.Second, "how long calls in flight have to finish once a drain begins")
	flags.DurationVar(&f.sleepTimeout, "sleep-timeout", 2*time.Minute, "how long a stop may then spend putting sandboxes to sleep")
}

func newWorkerCommand() *cobra.Command {
	var p workerRole
	var supervised bool
	p.cmd = &cobra.Command{
		Use: "worker", Short: "Run one worker of a cluster, which runs sandboxes as root", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p.log = p.logs.logger(cmd.ErrOrStderr())
			if cmd.Hidden = supervised; supervised {
				supervisor.EndWithParent()
			} else if err := p.prepareToJoin(cmd.Context()); err != nil {
				return errors.Join(err, p.stop.Run())
			}
			return errors.Join(p.serve(cmd.Context()), p.stop.Run())
		},
	}
	flags := p.cmd.Flags()
	p.addOwnFlags(flags)
	p.joining.addFlags(flags)
	flags.BoolVar(&supervised, supervisedFlag, false, "serve has started it")
	flags.Lookup(supervisedFlag).Hidden, flags.Lookup("front-user").Hidden = true, true
	return p.cmd
}

// prepareToJoin does for a cluster's worker what serve does for its own.
func (p *workerRole) prepareToJoin(ctx context.Context) error {
	mutual, err := p.joining.load(certs.WorkerName, p.log)
	if err := errors.Join(err, p.check()); err != nil {
		return err
	}
	shared, err := p.joining.openBucket(ctx)
	if err != nil {
		return err
	}
	for _, pair := range os.Environ() { // No program that the worker runs needs them.
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") || name == "BULKHEAD_STORE_KEY" {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	if problems := failures(sandboxChecks(ctx, p.dir, p.gvisorFlags)); problems != "" || err != nil {
		return cmp.Or(err, fmt.Errorf("this host can't run a worker yet:\n%s", problems))
	}
	instance, err := storage{dataDir: p.dir}.claimDataDir(&p.stop)
	if err != nil {
		return err
	}
	parts, err := bucket.OpenParts(shared, filepath.Join(instance.DataDir, "parts"))
	p.limits.Cluster = &worker.Cluster{Parts: parts, Name: p.joining.name, DrainTimeout: p.joining.drainTimeout, Listen: func() (net.Listener, error) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.joining.listen)
		if err != nil {
			return nil, fmt.Errorf("--listen: %w", err)
		}
		p.say("Listening for fronts on %s", listener.Addr())
		return tls.NewListener(listener, mutual.Server()), nil
	}}
	return err
}

func (p *workerRole) say(format string, args ...any) {
	_, _ = fmt.Fprintf(p.cmd.OutOrStdout(), format+"\n", args...)
}

func (p *workerRole) serve(ctx context.Context) (err error) {
	cfg := p.limits
	if cfg.Instance, err = host.NewInstance(p.dir); err != nil {
		return err
	}
	front, egress, err := p.users.lookUp(cfg.Instance)
	if err != nil {
		return err
	}
	bin, err := binDir()
	if err = cmp.Or(err, awaitLastOne(cfg.Instance, "worker", &p.stop)); err != nil {
		return err
	}
	if cfg.Images, err = image.Open(ctx, filepath.Join(cfg.Instance.DataDir, "images"), bin, cmp.Or(cfg.Cluster, &worker.Cluster{}).Parts, p.cmd.OutOrStdout()); err != nil {
		return err
	}
	site, err := driverkit.Open(cfg.Instance)
	if err != nil {
		return err
	}
	p.stop.Push(site.Close)
	cfg.Cgroups = site.Cgroups
	if cfg.Drivers, cfg.DriverReason, err = p.openDrivers(ctx, site, cfg.Images); err != nil {
		return err
	}
	for _, driver := range cfg.Drivers {
		if p.stop.Push(driver.Close); driver.Info().Name != wasm.Name { // Nothing sleeps on that.
			p.warnOfUntrusted(driver.Info())
		}
	}
	cfg.Release = version
	cfg.Log, cfg.FrontUID, cfg.EgressUID, cfg.RunEgress = p.log, front.uid, egress.uid, egressRunner(p.cmd.Flags(), egress)
	running, err := worker.Start(ctx, cfg)
	if err != nil {
		return err
	}
	p.stop.Do(running.Close)
	if <-ctx.Done(); cfg.Cluster == nil {
		return nil
	}
	p.say("Draining.")
	patience, cancel := context.WithTimeout(context.Background(), p.joining.drainTimeout+p.joining.sleepTimeout)
	defer cancel()
	if err := running.Drain(patience); err != nil {
		p.log.Error("The worker stops before it has drained", "left", err)
	}
	return nil
}
