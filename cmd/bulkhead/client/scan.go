package client

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
	"bulkhead/servers/scan"
)

func newScanCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "scan FILE",
		Short: "Scan a tools/list result for poisoned descriptions, and exit with 1 on a finding; - reads standard input",
		Args:  cobra.ExactArgs(1),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	command.RunE = func(cmd *cobra.Command, args []string) error {
		tools, err := readTools(cmd, args[0])
		if err != nil {
			return err
		}
		flagged := scan.Tools(tools)
		if asJSON {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{"tools": len(tools), "flagged": append([]scan.Flagged{}, flagged...)})
		} else {
			err = printFindings(cmd.OutOrStdout(), flagged, len(tools))
		}
		if err == nil && flagged != nil {
			err = fmt.Errorf("the scanner objects to %d of %s", len(flagged), plaintext.Count(len(tools), "tool"))
		}
		return err
	}
	return command
}

func readTools(cmd *cobra.Command, file string) ([]rawjson.Value, error) {
	data, err := ReadInput(cmd.InOrStdin(), file)
	if err != nil {
		return nil, err
	}
	tools, err := listedTools(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w", file, err)
	}
	return tools, nil
}

// listedTools reads a tools/list result, the JSON-RPC reply that holds one, or its list alone.
func listedTools(data []byte) ([]rawjson.Value, error) {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // It replaces what is broken.
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		return nil, fmt.Errorf("is not JSON: %w", err)
	}
	whole := rawjson.Value(bytes.TrimSpace(data))
	for _, list := range []rawjson.Value{whole, rawjson.Get(whole, "tools"), rawjson.Get(whole, "result", "tools")} {
		if list.Kind() == '[' {
			return rawjson.Elements(list), nil
		}
	}
	return nil, fmt.Errorf("has no list of tools: it must be like %s", `{"tools": [...]}`)
}

func printFindings(out io.Writer, flagged []scan.Flagged, tools int) (err error) {
	if flagged == nil {
		_, err = fmt.Fprintf(out, "No findings in %s.\n", plaintext.Count(tools, "tool"))
	}
	for _, tool := range flagged {
		for _, f := range tool.Findings {
			if _, err := fmt.Fprintf(out, "%.200s: it %s, at %s\n    %s\n", tool.Tool, f.Reason, f.Path, f.Excerpt); err != nil {
				return err
			}
		}
	}
	return err
}
