package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/e2e/instance"
)

// forge is a running ContextForge. Its stdio bridge passes ids on as they are, and each reply to
// every session, so sessions that are open together get a bridge each.
type forge struct {
	dir, python, url, token string
	env                     []string
	bridges                 []*bridge
}

// bridge is a process of the server, registered under a name that prefixes its tools.
type bridge struct {
	name string
	// session is nil while the bridge is free.
	session session
}

func (br *bridge) Call(ctx context.Context, tool, args string) (string, error) {
	return br.session.Call(ctx, br.name+"-"+strings.ReplaceAll(tool, "_", "-"), args)
}

func (br *bridge) Close(ctx context.Context) error {
	defer func() { br.session = nil }()
	return br.session.Close(ctx)
}

// contextForge runs on SQLite, with its rate limits off. Its sessions are opened one at a time.
func (b *bench) contextForge(ctx context.Context, s subject) (*contender, error) {
	f, err := b.startForge(ctx)
	if err != nil {
		return nil, err
	}
	open := func(ctx context.Context) (_ session, err error) {
		free := slices.IndexFunc(f.bridges, func(br *bridge) bool { return br.session == nil })
		if free < 0 {
			if err := b.addBridge(ctx, f, s); err != nil {
				return nil, err
			}
			free = len(f.bridges) - 1
		}
		f.bridges[free].session, err = instance.Open(ctx, f.url+"/mcp/", f.token)
		return f.bridges[free], err
	}
	return &contender{name: "ContextForge", open: open}, b.addBridge(ctx, f, s)
}

func (b *bench) startForge(ctx context.Context) (*forge, error) {
	dir, err := os.MkdirTemp("", "bulkhead-bench-")
	if err != nil {
		return nil, err
	}
	b.cleanup.Push(func() error { return os.RemoveAll(dir) })
	f := &forge{dir: dir, python: filepath.Join(b.root, ".cache/peers/contextforge/bin/python"), env: []string{
		"DATABASE_URL=sqlite:///" + dir + "/mcp.db", "SSRF_ALLOW_LOCALHOST=true", "RATE_LIMITING_ENABLED=false", "TOOL_RATE_LIMIT=100000000",
		"LOG_LEVEL=ERROR", "PASSWORD_CHANGE_ENFORCEMENT_ENABLED=false",
	}}
	for _, name := range []string{"JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET", "BASIC_AUTH_PASSWORD", "PLATFORM_ADMIN_PASSWORD", "DEFAULT_USER_PASSWORD"} {
		f.env = append(f.env, name+"="+rand.Text()+"-"+strings.ToLower(rand.Text()))
	}
	if f.url, err = b.listen(ctx, dir, f.env, f.python, "-m", "uvicorn", "mcpgateway.main:app", "--host", "127.0.0.1", "--port", "PORT", "--no-access-log"); err != nil {
		return nil, err
	}
	mint := exec.CommandContext(ctx, f.python, "-m", "mcpgateway.utils.create_jwt_token", "--username", "admin@example.com", "--admin", "--exp", "600")
	mint.Dir, mint.Env = dir, append(os.Environ(), f.env...)
	printed, err := mint.Output()
	if err != nil {
		return nil, fmt.Errorf("make a token for ContextForge: %w", err)
	}
	f.token = strings.TrimSpace(string(printed))
	return f, nil
}

func (b *bench) addBridge(ctx context.Context, f *forge, s subject) error {
	url, err := b.listen(ctx, f.dir, f.env, f.python, "-m", "mcpgateway.translate", "--stdio", quoted(s.command), "--expose-sse", "--port", "PORT", "--logLevel", "error")
	if err != nil {
		return err
	}
	name := fmt.Sprint("bench", len(f.bridges))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, f.url+"/gateways", strings.NewReader(`{"name":"`+name+`","transport":"SSE","url":"`+url+`/sse"}`))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := instance.HTTPClient(f.token).Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }() // It is only read.
	if reply, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("ContextForge did not take the server: %s: %s", response.Status, reply)
	}
	f.bridges = append(f.bridges, &bridge{name: name})
	return nil
}
