package spec

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/install"
)

// The transports.
const (
	TransportStdio = "stdio"
	TransportHTTP  = "http"
	TransportSSE   = "sse"
)

const (
	maxURLBytes = 8 << 10
	maxHeaders  = 64
)

// Transport is how a server speaks MCP.
type Transport struct {
	Type string `json:"type"`
	// Port and Path are where a server in a sandbox listens, for http and sse.
	Port int    `json:"port,omitempty"`
	Path string `json:"path,omitempty"`
}

func (d Definition) validateTransport() error {
	t, remote := d.Transport, d.Source.Type == SourceRemote
	_, badPath := url.ParseRequestURI(cmp.Or(t.Path, "/"))
	switch {
	case t.Type != TransportStdio && t.Type != TransportHTTP && t.Type != TransportSSE:
		return fault.BadField("transport.type", `transport.type must be "stdio", "http" or "sse".`)
	case remote && t.Type == TransportStdio:
		return fault.BadField("transport.type", `A remote server speaks "http" or "sse".`)
	case remote || t.Type == TransportStdio:
		if t.Port != 0 || t.Path != "" {
			return fault.BadField("transport.port", "A port and a path belong only to a server that speaks http or sse in its sandbox.")
		}
	case t.Port < 1 || t.Port > 65535:
		return fault.BadField("transport.port", "transport.port must be the port that the server listens on, from 1 to 65535.")
	case badPath != nil || t.Path != "" && t.Path[0] != '/' || len(t.Path) > maxPathBytes || !plaintext.IsText(t.Path):
		return fault.BadField("transport.path", `transport.path must start with "/", and be at most %d bytes.`, maxPathBytes)
	}
	return nil
}

// ownHeaders are set by HTTP or by MCP, and so not by a definition.
var ownHeaders = []string{"Accept", "Accept-Encoding", "Connection", "Content-Length", "Content-Type", "Host", "Last-Event-Id", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}

func (s Source) validateRemote() error {
	address, err := url.Parse(s.URL)
	switch {
	case err != nil || len(s.URL) > maxURLBytes || !plaintext.IsText(s.URL) || address.Hostname() == "" || address.Scheme != "https" && address.Scheme != "http":
		return fault.BadField("source.url", "source.url must be an https or http URL, such as https://mcp.example.com/mcp, in at most %d KiB.", maxURLBytes>>10)
	case address.User != nil:
		return fault.BadField("source.url", "source.url is stored as plain text, so it may not hold a user or a password. Put a secret in a header.")
	case len(s.Headers) > maxHeaders:
		return fault.BadField("source.headers", "A remote server may have at most %d headers.", maxHeaders)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		canonical := http.CanonicalHeaderKey(name)
		switch value := s.Headers[name]; {
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || !plaintext.IsText(value):
			return fault.BadField("source.headers", "The header %.200q has a character that HTTP doesn't allow, in its name or its value.", name)
		case slices.Contains(ownHeaders, canonical) || strings.HasPrefix(canonical, "Mcp-"):
			return fault.BadField("source.headers", "Bulkhead sets the header %s itself.", canonical)
		}
	}
	return checkList("source.headers", s.request())
}

func (d Definition) validateRemote() error {
	switch {
	case d.Source.Type != SourceRemote:
	case len(d.Args)+len(d.Env) > 0 || d.Data != nil:
		return fault.BadField("source", "A remote server has no arguments, environment or data folder, since it doesn't run here.")
	case !d.Subprocesses:
		return fault.BadField("subprocesses", "A remote server doesn't run here, so Bulkhead can't keep it from starting programs.")
	case slices.ContainsFunc(d.Secrets, func(b Binding) bool { return b.Arg == "" }):
		return fault.BadField("secrets", "A remote server's secret needs arg: the text that it replaces in a header or in the URL.")
	}
	return nil
}

// RemoteRuntime is the runtime of a remote server, which is described like any other so that
// versions and secrets work the same for it. Its "arguments" are its URL and a line for each
// header, and its template never reaches a worker.
const RemoteRuntime Runtime = SourceRemote

func (s Source) request() []string {
	lines := []string{s.URL}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		lines = append(lines, name+": "+s.Headers[name])
	}
	return lines
}

// AsInstalled describes a remote source as if it had been installed.
func (s Source) AsInstalled() install.Result {
	return install.Result{Runtime: RemoteRuntime, Argv: append([]string{SourceRemote}, s.request()...)}
}

// RemoteTemplate is a remote source's, before its secrets are bound. It is zero for any other.
func (s Source) RemoteTemplate() (t sandbox.Template) {
	if s.Type == SourceRemote {
		t.Runtime, t.Process.Argv = RemoteRuntime, s.AsInstalled().Argv
	}
	return t
}
