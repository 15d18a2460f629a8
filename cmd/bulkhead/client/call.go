package client

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp/revisions"
)

func callCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "call SERVER TOOL [JSON]", Short: "Call a tool of a server, by its name or its URL, through the gateway and its policy", Args: cobra.RangeArgs(2, 3)}
	a := NewAPI(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		arguments := append(args, "{}")[2]
		if !json.Valid([]byte(arguments)) || rawjson.Value(arguments).Kind() != '{' {
			return errors.New(`the arguments must be a JSON object, such as '{"message": "hi"}'`)
		}
		// Only an admin key can look up a name, which never has a slash.
		s := server{URL: args[0]}
		if !strings.Contains(s.URL, "/") {
			if _, err := a.get(cmd.Context(), serverPath(args[0])+"?files=false", &s); err != nil {
				return err
			}
		}
		session, err := mcp.NewClient(&mcp.Implementation{Name: "bulkhead call", Version: cmd.Root().Version}, nil).Connect(cmd.Context(),
			&mcp.StreamableClientTransport{Endpoint: s.URL, HTTPClient: &http.Client{Transport: keyed{key: a.key}}, DisableStandaloneSSE: true},
			&mcp.ClientSessionOptions{ProtocolVersion: revisions.LastWithHandshake})
		if err != nil {
			return err
		}
		defer func() { _ = session.Close() }() // It would expire anyway.
		result, err := session.CallTool(cmd.Context(), &mcp.CallToolParams{Name: args[1], Arguments: json.RawMessage(arguments)})
		if err != nil {
			return err
		}
		var texts []string
		for _, part := range result.Content {
			if text, ok := part.(*mcp.TextContent); ok {
				texts = append(texts, text.Text)
			} else {
				texts = append(texts, "(This part is not text. --json shows it.)")
			}
		}
		if err := a.report(cmd, result, "%s", strings.Join(texts, "\n")); err != nil || !result.IsError {
			return err
		}
		return errors.New("the tool failed")
	}
	return cmd
}
