// Command bulkhead hosts MCP servers in sandboxes. This package holds the flags
// and the wiring, and is the only one that names a driver.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"bulkhead/cmd/bulkhead/client"
	"bulkhead/internal/fault"
)

// version is set by the build.
var version = "unknown"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	cmd, err := newCommand().ExecuteContextC(ctx)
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

func newCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "bulkhead",
		Short:             "Host MCP servers that nobody has vetted, each session in a sandbox of its own",
		Version:           version,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return flagsFromEnvironment(cmd.Flags(), os.LookupEnv) },
	}
	root.AddCommand(newServeCommand(), newAdminCommand(), newAuditCommand(), newDoctorCommand(), newInstallCommand(), newImportCommand(), newScanCommand())
	root.AddCommand(newBackupCommand(), newRestoreCommand(), newFrontCommand(), newWorkerCommand(), newEgressCommand())
	root.AddCommand(client.Commands()...)
	return root
}
