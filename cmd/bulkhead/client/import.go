package client

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	"bulkhead/catalog"
	"bulkhead/catalog/importer"
)

func newImportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "import FILE|FOLDER|GIT-URL|--discover",
		Short: "Add the servers that a client's configuration, a server.json, a bundle or a project describes; - reads standard input",
	}
	api := NewAPI(command)
	d := &discovery{api: api}
	d.addFlags(command)
	command.PreRunE = d.checkArgs
	command.Flags().BoolVar(&d.dryRun, "dry-run", false, "print what would be added, and change nothing")
	command.Flags().StringArrayVar(&d.only, "only", nil, "a server to take, as a dry run names it")
	command.Flags().StringArrayVar(&d.settings, "set", nil, "SERVER.FIELD=VALUE, for a field that is not a secret")
	command.RunE = func(cmd *cobra.Command, args []string) error {
		if d.on {
			return d.run(cmd)
		}
		data, repository, err := readImported(cmd, args[0])
		if err != nil {
			return err
		}
		out := json.NewEncoder(cmd.OutOrStdout())
		out.SetIndent("", "  ")
		out.SetEscapeHTML(false)
		if d.dryRun {
			result, err := catalog.Import(data, repository)
			if err == nil {
				_, err = result.Choose(d.only, d.settings)
			}
			if err != nil {
				return err
			}
			return out.Encode(catalog.PreviewOf(result))
		}
		var reply struct {
			Servers     []json.RawMessage `json:"servers"`
			Fields      json.RawMessage   `json:"fields"`
			Warnings    []string          `json:"warnings"`
			FromCatalog json.RawMessage   `json:"from_catalog"`
		}
		if err := api.Do(cmd.Context(), http.MethodPost, "/imports?"+url.Values{"only": d.only, "set": d.settings, "repository": {repository}}.Encode(), data, &reply); err != nil {
			return err
		}
		if err := out.Encode(reply); err != nil || len(reply.Servers) > 0 {
			return err
		}
		return errors.New("no server was added, for the reasons in the warnings")
	}
	return command
}

// ReadInput reads enough of a file, or with - of standard input, for the importer to say that it is too large.
func ReadInput(stdin io.Reader, path string) ([]byte, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }() // It is only read.
		stdin = file
	}
	return io.ReadAll(io.LimitReader(stdin, importer.MaxBytes+1))
}
