package client

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
)

// say prints a line. A server's words can't drive the terminal through it.
func say(to io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(to, plaintext.Clean(fmt.Sprintf(format, args...))) // There is nowhere to report it.
}

func printJSON(cmd *cobra.Command, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// report prints a reply as JSON, or else a line about it.
func (a *API) report(cmd *cobra.Command, reply any, format string, args ...any) error {
	if a.asJSON {
		return printJSON(cmd, reply)
	}
	say(cmd.OutOrStdout(), format, args...)
	return nil
}

// printList prints items as JSON, or some of their fields as a table.
func (a *API) printList(cmd *cobra.Command, items []json.RawMessage, fields ...string) error {
	if a.asJSON {
		return printJSON(cmd, items)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	say(table, "%s", strings.ToUpper(strings.Join(fields, "\t")))
	for _, item := range items {
		var cells []string
		for _, field := range fields {
			cell := rawjson.Get(rawjson.Value(item), strings.Split(field, ".")...)
			text := string(cell)
			if cell.Kind() == '"' {
				text = rawjson.Text(cell)
			} else if cell == nil || cell.Kind() == 'n' {
				text = "-"
			}
			cells = append(cells, strings.Join(strings.Fields(plaintext.Head(text, 120)), " "))
		}
		say(table, "%s", strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func (a *API) listCommand(short, path string, fields ...string) *cobra.Command {
	return &cobra.Command{Use: "list", Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		items, err := all[json.RawMessage](cmd.Context(), a, path)
		if err != nil {
			return err
		}
		return a.printList(cmd, items, fields...)
	}}
}
