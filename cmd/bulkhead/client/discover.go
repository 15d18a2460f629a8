package client

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"bulkhead/catalog/discover"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/inventory"
)

// discovery is bulkhead import --discover.
type discovery struct {
	api                           *API
	on, move, report, yes, dryRun bool
	only, settings, reuse         []string
}

func (d *discovery) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&d.on, "discover", false, "list the servers in this computer's clients, and in the present folder's project")
	cmd.Flags().BoolVar(&d.move, "move", false, "with --discover, add them to Bulkhead and point the clients at it")
	cmd.Flags().BoolVar(&d.report, "report", false, "with --discover, send the list to the operator, without secrets, arguments or paths")
	cmd.Flags().StringArrayVar(&d.reuse, "reuse", nil, "with --move, a server of the tenant's that the entry of its name is pointed at, whatever its settings and secrets")
	cmd.Flags().BoolVar(&d.yes, "yes", false, "with --move, don't ask")
}

// checkArgs runs after the flags have their variables' values.
func (d *discovery) checkArgs(cmd *cobra.Command, args []string) error {
	switch {
	case d.on && len(args) > 0:
		return errors.New("--discover finds the files itself, so name none")
	case d.on && !d.move && len(d.only)+len(d.settings)+len(d.reuse) > 0:
		return errors.New("with --discover, --only, --set and --reuse need --move")
	case d.on:
		return nil
	case d.move || d.report || len(d.reuse) > 0:
		return errors.New("--move, --reuse and --report need --discover")
	}
	return cobra.ExactArgs(1)(cmd, args)
}

func (d *discovery) find() (servers []discover.Server, problems []string, err error) {
	here := discover.Computer{OS: runtime.GOOS, Getenv: os.Getenv}
	if here.Home, err = os.UserHomeDir(); err != nil {
		return nil, nil, err
	}
	if here.Project, err = os.Getwd(); err != nil {
		return nil, nil, err
	}
	servers, problems = here.Find()
	address, _, _ := d.api.credential() // Looking needs none.
	for i := range servers {
		servers[i].NoticeBulkhead(originOf(cmp.Or(address, d.api.url)))
	}
	return servers, problems, nil
}

func (d *discovery) run(cmd *cobra.Command) error {
	servers, problems, err := d.find()
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if d.api.asJSON {
		out = cmd.ErrOrStderr()
	}
	for _, problem := range problems {
		say(cmd.ErrOrStderr(), "%s", problem)
	}
	var failed error
	if d.move {
		failed = d.moveServers(cmd, out, servers)
		if servers, problems, err = d.find(); err != nil {
			return errors.Join(failed, err)
		}
	} else if !d.api.asJSON {
		printDiscovered(out, servers)
	}
	if d.report {
		failed = errors.Join(failed, d.sendReport(cmd, out, servers))
	}
	if d.api.asJSON {
		return errors.Join(failed, printJSON(cmd, map[string]any{"servers": append([]discover.Server{}, servers...), "problems": append([]string{}, problems...)}))
	}
	return failed
}

func printDiscovered(out io.Writer, servers []discover.Server) {
	if len(servers) == 0 {
		say(out, "No client on this computer has an MCP server.")
		return
	}
	table, file := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), ""
	var unsandboxed, inClear, movable int
	for _, s := range servers {
		if at := strings.TrimSuffix(s.File+", for "+s.Project, ", for "); at != file {
			file = at
			say(table, "%s: %s", s.Client, file)
		}
		row := fmt.Sprintf("  %s\t%s\t%s", s.Name, cmp.Or(s.Package.Spec(), "-"), s.Where())
		if s.ClearSecrets > 0 {
			row, inClear = row+", with secrets in clear: "+inventory.Tidy(strings.Join(s.Secrets, ", ")), inClear+1
		}
		if say(table, "%s", row); s.Runs == inventory.RunsUnsandboxed {
			unsandboxed++
		}
		if s.Stays == "" {
			movable++
		}
	}
	say(table, "\n%s: %d unsandboxed, and %d with a secret in clear.", plaintext.Count(len(servers), "server"), unsandboxed, inClear)
	if movable > 0 {
		say(table, "To move them to Bulkhead, add --move. It asks first.")
	}
	_ = table.Flush() // There is nowhere to report it.
}

func (d *discovery) sendReport(cmd *cobra.Command, out io.Writer, servers []discover.Server) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	sightings := []inventory.Sighting{}
	for _, s := range servers {
		if !slices.Contains(sightings, s.Sighting) {
			sightings = append(sightings, s.Sighting)
		}
	}
	report := map[string]any{"name": inventory.Tidy(host), "servers": sightings}
	if d.dryRun {
		say(out, "The report would be: %s", encode(report))
		return nil
	}
	if err := d.api.Do(cmd.Context(), http.MethodPost, "/computers", report, nil); err != nil {
		return fmt.Errorf("the report was not sent: %w", err)
	}
	say(out, "Reported %s on %s to the operator.", plaintext.Count(len(sightings), "server"), host)
	return nil
}
