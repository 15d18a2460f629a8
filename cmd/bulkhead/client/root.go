package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bulkhead/internal/fault"
)

// NewCommand returns the program with the commands of this package.
func NewCommand(version string) *cobra.Command {
	root := &cobra.Command{
		Use:               "bulkhead",
		Short:             "Host MCP servers that nobody has vetted, each session in a sandbox of its own",
		Version:           version,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return FlagsFromEnvironment(cmd.Flags(), os.LookupEnv) },
	}
	root.AddCommand(serverCommands(), keyCommands(), secretCommands(), approvalCommands(), policyCommands(), exportCommand(), applyCommand(), callCommand(), callsCommand(), connectCommand())
	root.AddCommand(loginCommand(), logoutCommand(), newImportCommand(), newScanCommand(), signToolsCommand(), requestCommand())
	return root
}

// Run runs the program's command, and exits with 1 if that fails.
func Run(root *cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	cmd, err := root.ExecuteContextC(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err == nil {
		return
	}
	if known, ok := errors.AsType[*fault.Error](err); ok && known.Cause == nil {
		err = known
	}
	if interrupted && cmd.Hidden { // It is a role, and serve says why it was stopped.
		os.Exit(1)
	}
	if interrupted {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(os.Stderr, "bulkhead:", err)
	os.Exit(1)
}

// FlagsFromEnvironment gives each flag that wasn't passed the value of its
// variable. The values of a flag that repeats are separated by commas.
func FlagsFromEnvironment(flags *pflag.FlagSet, lookup func(string) (string, bool)) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := VariableOf(flag)
		if value, _ := lookup(variable); value != "" && !flag.Changed && flag.Name != "help" && flag.Name != "version" {
			if err := flag.Value.Set(value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", variable, err))
			}
		}
	})
	return errors.Join(errs...)
}

// VariableOf names the variable that stands for a flag.
func VariableOf(flag *pflag.Flag) string {
	return "BULKHEAD_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}
