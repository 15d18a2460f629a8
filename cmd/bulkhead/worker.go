package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bulkhead/cmd/bulkhead/supervisor"
	"bulkhead/internal/undo"
	"bulkhead/runtime/host"
	"bulkhead/runtime/image"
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
	flags.StringVar(&s.driver, "driver", autoDriver, "the sandbox driver: "+strings.Join(driverNames, ", "))
	flags.IntVar(&s.limits.DiskBudgetMB, "disk-budget-mb", 0, "what images and baked snapshots may take (default: 25% of the data folder's filesystem)")
	flags.IntVar(&s.limits.TenantDiskMB, "tenant-disk-mb", 0, "the most disk that one tenant may take (default: four times what stays free above the reserve)")
	flags.IntVar(&s.limits.DiskReserveMB, "disk-reserve-mb", 0, "the disk that is kept for the database and the journals (default: 5% of the data folder's filesystem, up to 2 GiB)")
	flags.IntVar(&s.limits.MemoryMB, "sandbox-memory-mb", 0, "what the memory limits of all sandboxes may add up to (default: 80% of the host's memory)")
	flags.DurationVar(&s.limits.StartTimeout, "start-timeout", worker.DefaultStartTimeout, "the time limit of a sandbox's boot, restore or snapshot, and of a server's start; a guest that is silent for half of it is killed")
	flags.DurationVar(&s.limits.DormantAfter, "pool-dormant-after", worker.DefaultDormantAfter, "how long a pool goes unused before it shrinks to its minimum")
}

func (s *workerSettings) addOwnFlags(flags *pflag.FlagSet) {
	s.addFlags(flags)
	addDataDirFlag(flags, &s.dir)
}

// workerRole wires the worker's parts together. Each pushes its own end onto stop.
type workerRole struct {
	workerSettings
	cmd  *cobra.Command
	log  *slog.Logger
	stop undo.Stack
}

func newWorkerCommand() *cobra.Command {
	var p workerRole
	p.cmd = &cobra.Command{
		Use: "worker", Short: "The role that runs sandboxes, which serve starts", Args: cobra.NoArgs, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			supervisor.EndWithParent()
			p.log = p.logs.logger(cmd.ErrOrStderr())
			return errors.Join(p.serve(cmd.Context()), p.stop.Run())
		},
	}
	p.addOwnFlags(p.cmd.Flags())
	return p.cmd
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
	if cfg.Images, err = image.Open(ctx, filepath.Join(cfg.Instance.DataDir, "images"), bin, p.cmd.OutOrStdout()); err != nil {
		return err
	}
	if cfg.Driver, cfg.DriverReason, err = p.openDriver(ctx, cfg.Instance, cfg.Images); err != nil {
		return err
	}
	p.stop.Push(cfg.Driver.Close)
	p.warnOfUntrusted(cfg.Driver.Info())
	cfg.Log, cfg.FrontUID, cfg.EgressUID, cfg.RunEgress = p.log, front.uid, egress.uid, egressRunner(p.cmd.Flags(), egress)
	running, err := worker.Start(cfg)
	if err != nil {
		return err
	}
	p.stop.Do(running.Close)
	<-ctx.Done()
	return nil
}
