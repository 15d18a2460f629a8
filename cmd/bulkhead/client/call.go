package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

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
		address := args[0]
		if !strings.Contains(address, "/") { // A name never has a slash.
			tenant, err := a.callerTenant(cmd.Context())
			if err != nil {
				return err
			}
			base, _, _ := a.credential() // It has just been used.
			address = base + "/mcp/" + tenant + "/" + url.PathEscape(address)
		}
		credential, err := credentialAt(address, a.key)
		if err != nil {
			return err
		}
		// The SDK would report only a refusal's status.
		var refusal atomic.Pointer[error]
		withKey := keyed{credential: credential, refused: func(why error) { refusal.CompareAndSwap(nil, &why) }}
		session, err := mcp.NewClient(&mcp.Implementation{Name: "bulkhead call", Version: cmd.Root().Version}, nil).Connect(cmd.Context(),
			&mcp.StreamableClientTransport{Endpoint: address, HTTPClient: &http.Client{Transport: withKey}, DisableStandaloneSSE: true},
			&mcp.ClientSessionOptions{ProtocolVersion: revisions.LastWithHandshake})
		if err != nil {
			return *cmp.Or(refusal.Load(), &err)
		}
		defer func() { _ = session.Close() }() // It would expire anyway.
		result, err := session.CallTool(cmd.Context(), &mcp.CallToolParams{Name: args[1], Arguments: json.RawMessage(arguments)})
		if err != nil {
			return *cmp.Or(refusal.Load(), &err)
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
