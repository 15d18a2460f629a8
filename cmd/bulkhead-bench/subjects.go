package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"bulkhead/servers/spec"
)

// subject is a server that every contender runs.
type subject struct {
	name   string
	source spec.Source
	// command starts it outside a sandbox: directly, since npx or uvx would slow the peers.
	command []string
	// try returns a call, and what its result must hold.
	try func(serial int64) (tool, args, want string)
}

// session is one client's hold on a server.
type session interface {
	Call(ctx context.Context, tool, args string) (string, error)
	Close(ctx context.Context) error
}

var serial atomic.Int64

// call makes one, and checks its result.
func (s subject) call(ctx context.Context, in session) error {
	tool, args, want := s.try(serial.Add(1))
	got, err := in.Call(ctx, tool, args)
	if err == nil && !strings.Contains(got, want) {
		err = fmt.Errorf("%s %s answered %.200q", tool, args, got)
	}
	return err
}

func echo(serial int64) (tool, args, want string) {
	return "echo", fmt.Sprintf(`{"message":"call %d."}`, serial), fmt.Sprintf("Echo: call %d.", serial)
}

func (b *bench) peersDir() string { return filepath.Join(b.root, "cmd/bulkhead-bench/peers") }

func (b *bench) everything() (subject, error) {
	if emulated() {
		path := filepath.Join(b.root, "cmd/bulkhead-bench/echo.cjs")
		script, err := os.ReadFile(path)
		source := spec.Source{Type: spec.SourceFiles, Runtime: "node", Files: map[string]string{"echo.cjs": string(script)}, Command: []string{"node", "echo.cjs"}}
		return subject{"a minimal Node server", source, []string{"node", path}, echo}, err
	}
	const name = "@modelcontextprotocol/server-everything"
	dir := filepath.Join(b.peersDir(), "node_modules", name)
	manifest, err := os.ReadFile(filepath.Join(dir, "package.json"))
	var installed struct{ Version string }
	if err == nil {
		err = json.Unmarshal(manifest, &installed)
	}
	source := spec.Source{Type: spec.SourceNPM, Package: name, Version: installed.Version}
	return subject{"server-everything", source, []string{"node", filepath.Join(dir, "dist/index.js")}, echo}, err
}

func (b *bench) python() (subject, error) {
	pinned, err := os.ReadFile(filepath.Join(b.peersDir(), "server.txt"))
	name, version, _ := strings.Cut(strings.TrimSpace(string(pinned)), "==")
	return subject{name, spec.Source{Type: spec.SourcePyPI, Package: name, Version: version}, []string{filepath.Join(b.root, ".cache/peers/server/bin", name)},
		func(serial int64) (tool, args, want string) {
			minute := fmt.Sprintf("%02d", serial%60)
			return "convert_time", `{"source_timezone":"UTC","time":"01:` + minute + `","target_timezone":"Asia/Tokyo"}`, "T10:" + minute
		}}, err
}

func (b *bench) trivial() (subject, error) {
	path := filepath.Join(b.root, ".cache/peers/trivial")
	program, err := os.ReadFile(path)
	source := spec.Source{Type: spec.SourceFiles, Runtime: "binary", FilesBase64: map[string]string{"trivial": base64.StdEncoding.EncodeToString(program)}, Command: []string{"./trivial"}}
	return subject{"a trivial Go server", source, []string{path}, echo}, err
}
