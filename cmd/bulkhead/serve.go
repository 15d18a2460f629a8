package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bulkhead/backup"
	"bulkhead/cmd/bulkhead/client"
	"bulkhead/cmd/bulkhead/supervisor"
	"bulkhead/internal/postgres"
	"bulkhead/internal/undo"
)

const trimLogEvery = time.Minute

func newServeCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the dashboard, the API and the MCP gateway",
		Long:  "Run the dashboard, the API and the MCP gateway.\n\nEach flag has a variable: --data-dir is BULKHEAD_DATA_DIR.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.check(); err != nil {
				return err
			}
			var stop undo.Stack
			return errors.Join(s.serve(cmd, &stop), stop.Run())
		},
	}
	s.addFlags(cmd.Flags())
	return cmd
}

// serve starts the database and the roles. Each flag goes to the roles that have it.
func (s *settings) serve(cmd *cobra.Command, stop *undo.Stack) error {
	if problems := failures(hostChecks(cmd.Context(), s.storage, s.gvisorFlags)); len(problems) > 0 {
		return fmt.Errorf("this host can't run Bulkhead yet:\n%s", problems)
	}
	instance, err := s.claimDataDir(stop)
	if err != nil {
		return err
	}
	front, _, err := s.users.lookUp(instance)
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err = cmp.Or(err, backup.CheckFinished(s.dataDir)); err != nil {
		return err
	}
	log := s.logs.logger(cmd.ErrOrStderr())
	errands := s.tls.errands(s.domain)
	errands.DataDir, errands.FrontUID = instance.DataDir, front.uid
	if s.databaseURL == "" {
		database, err := postgres.Keep(cmd.Context(), s.dataDir, log)
		if err != nil {
			return err
		}
		errands.Database = &database
		stop.Push(database.Close)
		go trimDatabaseLog(cmd.Context(), s.dataDir, log)
	}
	if err := context.Cause(cmd.Context()); err != nil {
		return err
	}
	return supervisor.Run(supervisor.Config{
		Program: program, Errands: errands, Log: log,
		// The front reads the same variables, so its secrets stay off its command line.
		FrontArgs: func(address string) []string {
			args := argsFor("front", cmd.Flags(), new(settings).addFlags, func(flag *pflag.Flag) bool { return flag.Changed })
			if args = append(args, "--"+supervisedFlag); address != "" {
				args = append(args, "--listen="+address, "--restarted")
			}
			return args
		},
		WorkerArgs: append(argsFor("worker", cmd.Flags(), new(workerSettings).addOwnFlags, isSet), "--"+supervisedFlag), WorkerEnv: withoutSettings(os.Environ(), cmd.Flags()),
	})
}

func trimDatabaseLog(ctx context.Context, dataDir string, log *slog.Logger) {
	for tick := time.Tick(trimLogEvery); ; {
		if err := postgres.TrimLog(dataDir); err != nil {
			log.Warn("PostgreSQL's log was not trimmed", "error", err)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// argsFor is the command line of a role: each of its flags that from has, and that is wanted.
func argsFor(role string, from *pflag.FlagSet, addFlags func(*pflag.FlagSet), wanted func(*pflag.Flag) bool) []string {
	args, has := []string{role}, pflag.NewFlagSet(role, pflag.ContinueOnError)
	addFlags(has)
	from.VisitAll(func(flag *pflag.Flag) {
		if has.Lookup(flag.Name) == nil || !wanted(flag) {
			return
		}
		value := flag.Value.String()
		if _, repeats := flag.Value.(pflag.SliceValue); repeats {
			value = value[1 : len(value)-1] // It is CSV in brackets.
		}
		args = append(args, "--"+flag.Name+"="+value)
	})
	return args
}

func isSet(flag *pflag.Flag) bool { return flag.Value.String() != flag.DefValue }

// withoutSettings leaves out the flags' variables, and those of the database and of traces, which may hold secrets.
func withoutSettings(env []string, flags *pflag.FlagSet) []string {
	prefixes := []string{"PG", "OTEL_", "NOTIFY_SOCKET="}
	flags.VisitAll(func(flag *pflag.Flag) { prefixes = append(prefixes, client.VariableOf(flag)+"=") })
	return slices.DeleteFunc(env, func(pair string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(pair, prefix) })
	})
}
