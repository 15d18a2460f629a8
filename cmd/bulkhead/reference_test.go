package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "write docs/reference/commands.md")

const referenceHead = `# Commands and flags

<!-- make generate writes this page from the program's own help. -->

Each flag has a variable: ~--data-dir~ is ~BULKHEAD_DATA_DIR~. A flag beats its variable. In a variable, commas separate
the values of a flag that repeats. ~bulkhead COMMAND --help~ lists the flags of any command.

`

func TestTheReferenceHasEveryCommandAndFlag(t *testing.T) {
	var page strings.Builder
	cell := strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`).Replace
	page.WriteString(strings.ReplaceAll(referenceHead, "~", "`") + "## Commands\n\n| Command | Does |\n|---|---|\n")
	var list func(*cobra.Command)
	list = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			if cmd.Runnable() && !cmd.Hidden {
				fmt.Fprintf(&page, "| `%s` | %s |\n", strings.ReplaceAll(parent.CommandPath()+" "+cmd.Use, "|", `\|`), cell(cmd.Short))
			}
			list(cmd)
		}
	}
	list(newCommand())
	listed := map[string]bool{}
	for i, cmd := range []*cobra.Command{newServeCommand(), newFrontCommand(), newWorkerCommand()} {
		fmt.Fprintf(&page, "\n## Flags of `%s`\n\n", cmd.Name())
		if i > 0 {
			page.WriteString("It also takes those above that concern its role, which its `--help` lists.\n\n")
		}
		page.WriteString("| Flag | Default | Meaning |\n|---|---|---|\n")
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			preset := "`" + f.DefValue + "`"
			switch f.DefValue {
			case "", "[]", "0", "false":
				preset = ""
			}
			if row := fmt.Sprintf("| `--%s` | %s | %s |\n", f.Name, preset, cell(f.Usage)); !f.Hidden && !listed[row] {
				listed[row] = true
				page.WriteString(row)
			}
		})
	}
	const path = "../../docs/reference/commands.md"
	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(path); err != nil || string(stored) != page.String() {
		t.Errorf("%s is out of date, so run make generate: %v", path, err)
	}
}
