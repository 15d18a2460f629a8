// Command bulkhead hosts MCP servers in sandboxes. This package holds the flags
// and the wiring, and is the only one that names a driver.
package main

import (
	"github.com/spf13/cobra"

	"bulkhead/cmd/bulkhead/client"
)

// version is set by the build.
var version = "unknown"

func main() { client.Run(newCommand()) }

func newCommand() *cobra.Command {
	root := client.NewCommand(version)
	root.AddCommand(newServeCommand(), newAdminCommand(), newAuditCommand(), newDoctorCommand(), newInstallCommand())
	root.AddCommand(newBackupCommand(), newRestoreCommand(), newFrontCommand(), newWorkerCommand(), newEgressCommand())
	return root
}
