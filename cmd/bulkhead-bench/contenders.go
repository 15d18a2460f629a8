package main

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"bulkhead/catalog"
	"bulkhead/e2e/instance"
	"bulkhead/internal/undo"
)

const serverPackage = "@modelcontextprotocol/server-everything"

//go:embed loopback.mjs
var loopbackScript string

//go:embed echo.cjs
var echoServer string

// subject is the server that every contender runs.
type subject struct {
	name   string
	source catalog.Source
	// script starts it outside a sandbox.
	script string
}

func modulesDir(root string) string { return filepath.Join(root, "e2e/clients/node_modules") }

func chooseSubject(root string) (subject, error) {
	if emulated() {
		script, err := filepath.Abs(filepath.Join(root, "cmd/bulkhead-bench/echo.cjs"))
		source := catalog.Source{Type: catalog.SourceFiles, Runtime: "node", Files: map[string]string{"echo.cjs": echoServer}, Command: []string{"node", "echo.cjs"}}
		return subject{"a minimal Node server", source, script}, err
	}
	manifest, err := os.ReadFile(filepath.Join(modulesDir(root), serverPackage, "package.json"))
	var server struct{ Version string }
	if err == nil {
		err = json.Unmarshal(manifest, &server)
	}
	if err != nil {
		return subject{}, fmt.Errorf("find the peer's server, which make bench installs: %w", err)
	}
	source := catalog.Source{Type: catalog.SourceNPM, Package: serverPackage, Version: server.Version}
	return subject{"server-everything " + server.Version, source, serverPackage + "/dist/index.js"}, nil
}

func startSupergateway(ctx context.Context, root string, server subject, cleanup *undo.Stack) (*contender, error) {
	// The server is started directly, not through npx, which would slow the peer.
	command := exec.CommandContext(ctx, "node", "--input-type=module", "--eval", loopbackScript, "--", "supergateway",
		"--stdio", `exec node "$SERVER_SCRIPT"`, "--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none")
	command.Env = append(os.Environ(), "SERVER_SCRIPT="+server.script)
	command.Dir, command.Stderr, command.SysProcAttr = modulesDir(root), os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	// It exits when its standard input closes, so it can't outlive this process.
	_, stdinErr := command.StdinPipe()
	stdout, err := command.StdoutPipe()
	if err := errors.Join(stdinErr, err); err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	cleanup.Do(func() { _, _ = command.Cancel(), command.Wait() }) // Being killed is its expected end.
	port, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("supergateway did not listen: %w", err)
	}
	return &contender{name: "supergateway --stateful", url: "http://127.0.0.1:" + strings.TrimSpace(port) + "/mcp"}, nil
}

// startBulkhead returns a server with an empty pool and one with a warm pool.
func startBulkhead(ctx context.Context, o options, server subject, cleanup *undo.Stack) (contenders []*contender, running *instance.Instance, err error) {
	dir, err := os.MkdirTemp("", "bulkhead-bench-")
	if err != nil {
		return nil, nil, err
	}
	cleanup.Push(func() error { return os.RemoveAll(dir) })
	if err := borrowImages(o.root, dir); err != nil {
		return nil, nil, err
	}
	fmt.Fprintln(os.Stderr, "Starting Bulkhead")
	limit := time.Minute * patience()
	args := []string{"--driver", o.driver, "--start-timeout", limit.String(), "--answer-timeout", limit.String(), "--build-timeout", (20 * limit).String()}
	running, err = instance.Start(ctx, instance.Options{Binary: filepath.Join(o.root, "bin/bulkhead"), DataDir: dir, ServeArgs: args})
	if err != nil {
		return nil, nil, err
	}
	cleanup.Push(running.Stop)
	tenant, err := running.CreateTenant(ctx, "bench")
	if err != nil {
		return nil, nil, err
	}
	fmt.Fprintf(os.Stderr, "Building %s\n", server.name)
	def := catalog.NewDefinition()
	def.Source = server.source
	for _, kind := range []struct {
		name   string
		warm   int
		target float64
	}{{"empty", 0, 0.5}, {"warm", 1, 0.1}} {
		def.Name, def.Pool = kind.name, catalog.Pool{Warm: kind.warm, Min: kind.warm}
		if err := tenant.Do(ctx, http.MethodPost, "/servers", def, nil); err != nil {
			return nil, nil, err
		}
		built, err := tenant.Built(ctx, def.Name)
		if err != nil || built.Status != catalog.Ready {
			return nil, nil, errors.Join(fmt.Errorf("the build did not succeed: %s\n%s", built.Error, built.Stderr), err)
		}
		c := pooled(tenant, def)
		c.target = kind.target
		contenders = append(contenders, c)
	}
	return contenders, running, nil
}

func pooled(tenant *instance.Tenant, def catalog.Definition) *contender {
	return &contender{
		name: "Bulkhead, " + def.Name + " pool", url: tenant.MCPURL(def.Name), key: tenant.Key,
		prepare: func(ctx context.Context) error {
			return instance.Until(ctx, func() (bool, error) {
				pool, err := tenant.Pool(ctx, def.Name)
				return pool.Spare == def.Pool.Warm && pool.Starting+pool.InUse == 0, err
			})
		},
		verify: func(ctx context.Context, sessions int) error {
			hits, misses := uint64(sessions), uint64(0)
			if def.Pool.Warm == 0 {
				hits, misses = misses, hits
			}
			pool, err := tenant.Pool(ctx, def.Name)
			if err == nil && (pool.Hits != hits || pool.Misses != misses) {
				err = fmt.Errorf("the pool had %d hits and %d misses, not %d and %d", pool.Hits, pool.Misses, hits, misses)
			}
			return err
		},
	}
}

// borrowImages links to the images that the tests have built, if there are any.
// Bulkhead builds what it doesn't find.
func borrowImages(root, dataDir string) error {
	root, err := filepath.Abs(root)
	if err != nil {
		return err
	}
	cached, _ := filepath.Glob(filepath.Join(cmp.Or(os.Getenv("BULKHEAD_TEST_IMAGES"), filepath.Join(root, ".cache/images")), "*.erofs")) // The pattern is valid.
	err = os.Mkdir(filepath.Join(dataDir, "images"), 0o700)
	for _, image := range cached {
		if target := filepath.Join(dataDir, "images", filepath.Base(image)); os.Link(image, target) != nil {
			err = errors.Join(err, os.Symlink(image, target))
		}
	}
	return err
}
