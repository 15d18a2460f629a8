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
	"strings"

	"bulkhead/e2e/instance"
)

// forged is a session with ContextForge, which renames its servers' tools.
type forged struct{ session }

func (f forged) Call(ctx context.Context, tool, args string) (string, error) {
	return f.session.Call(ctx, "bench-"+strings.ReplaceAll(tool, "_", "-"), args)
}

// contextForge runs on SQLite, with its rate limits off, in front of its own stdio bridge.
func (b *bench) contextForge(ctx context.Context, s subject) (*contender, error) {
	dir, err := os.MkdirTemp("", "bulkhead-bench-")
	if err != nil {
		return nil, err
	}
	b.cleanup.Push(func() error { return os.RemoveAll(dir) })
	python := filepath.Join(b.root, ".cache/peers/contextforge/bin/python")
	env := []string{
		"DATABASE_URL=sqlite:///" + dir + "/mcp.db", "SSRF_ALLOW_LOCALHOST=true", "RATE_LIMITING_ENABLED=false", "TOOL_RATE_LIMIT=100000000",
		"LOG_LEVEL=ERROR", "PASSWORD_CHANGE_ENFORCEMENT_ENABLED=false",
	}
	for _, name := range []string{"JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET", "BASIC_AUTH_PASSWORD", "PLATFORM_ADMIN_PASSWORD", "DEFAULT_USER_PASSWORD"} {
		env = append(env, name+"="+rand.Text()+"-"+strings.ToLower(rand.Text()))
	}
	bridge, err := b.listen(ctx, dir, env, python, "-m", "mcpgateway.translate", "--stdio", quoted(s.command), "--expose-sse", "--port", "PORT", "--logLevel", "error")
	if err != nil {
		return nil, err
	}
	url, err := b.listen(ctx, dir, env, python, "-m", "uvicorn", "mcpgateway.main:app", "--host", "127.0.0.1", "--port", "PORT", "--no-access-log")
	if err != nil {
		return nil, err
	}
	mint := exec.CommandContext(ctx, python, "-m", "mcpgateway.utils.create_jwt_token", "--username", "admin@example.com", "--admin", "--exp", "600")
	mint.Dir, mint.Env = dir, append(os.Environ(), env...)
	printed, err := mint.Output()
	if err != nil {
		return nil, fmt.Errorf("make a token for ContextForge: %w", err)
	}
	token := strings.TrimSpace(string(printed))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/gateways", strings.NewReader(`{"name":"bench","transport":"SSE","url":"`+bridge+`/sse"}`))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := instance.HTTPClient(token).Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }() // It is only read.
	if reply, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("ContextForge did not take the server: %s: %s", response.Status, reply)
	}
	return &contender{name: "ContextForge", open: func(ctx context.Context) (session, error) {
		opened, err := instance.Open(ctx, url+"/mcp/", token)
		return forged{opened}, err
	}}, nil
}
