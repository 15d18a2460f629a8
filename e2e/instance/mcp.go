package instance

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// loopback dials 127.0.0.1 whatever the URL's host, since many resolvers don't
// know the names under .localhost. It keeps a connection as long as the official Python client does.
var loopback = &http.Transport{
	MaxIdleConnsPerHost: 16, IdleConnTimeout: 5 * time.Second,
	DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort("127.0.0.1", port))
	},
}

type bearer string

func (key bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	if key != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+string(key))
	}
	return loopback.RoundTrip(request)
}

// HTTPClient returns a client that reaches only loopback, and sends key unless it
// is empty.
func HTTPClient(key string) *http.Client { return &http.Client{Transport: bearer(key)} }

// Connect opens a session with the official Go client. An empty revision leaves
// the choice to the client.
func Connect(ctx context.Context, url, key, revision string, options *mcp.ClientOptions) (*mcp.ClientSession, error) {
	client := mcp.NewClient(&mcp.Implementation{Name: "go-client", Version: "1"}, options)
	transport := &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: HTTPClient(key)}
	return client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
}

// Call calls a tool and returns its result's text. A tool's error is an error.
func Call(ctx context.Context, session *mcp.ClientSession, tool string, args map[string]any) (string, error) {
	if args == nil {
		args = map[string]any{}
	}
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: args})
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, part := range result.Content {
		if part, ok := part.(*mcp.TextContent); ok {
			text.WriteString(part.Text)
		}
	}
	if result.IsError {
		return "", fmt.Errorf("tool %s failed: %s", tool, &text)
	}
	return text.String(), nil
}
