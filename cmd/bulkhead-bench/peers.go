package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"bulkhead/e2e/instance"
	"bulkhead/internal/tail"
)

// contender is one way to reach a server.
type contender struct {
	name string
	open func(context.Context) (session, error)
	// settle, if set, waits until it has no work in the background.
	settle   func(context.Context) error
	times    times
	failures atomic.Int64
	// failure is the first of them.
	failure string
}

func overHTTP(name, url, key string) *contender {
	return &contender{name: name, open: func(ctx context.Context) (session, error) { return instance.Open(ctx, url, key) }}
}

// listen starts a program on a free loopback port, which replaces PORT in its arguments,
// and returns its address once it accepts connections.
func (b *bench) listen(ctx context.Context, dir string, env []string, argv ...string) (string, error) {
	free, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	address, port := free.Addr().String(), strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
	for i, arg := range argv {
		if arg == "PORT" {
			argv[i] = port
		}
	}
	command, printed := exec.CommandContext(ctx, argv[0], argv[1:]...), tail.New(4096)
	command.Dir, command.Env, command.Stdout, command.Stderr = dir, append(os.Environ(), env...), printed, printed
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	_, err = command.StdinPipe() // supergateway exits when this closes.
	if err := errors.Join(err, free.Close(), command.Start()); err != nil {
		return "", err
	}
	command.WaitDelay = b.pause
	exited := make(chan struct{})
	go func() { _ = command.Wait(); close(exited) }() // Being killed is its expected end.
	b.cleanup.Do(func() { _ = command.Cancel(); <-exited })
	return "http://" + address, instance.Until(ctx, func() (bool, error) {
		select {
		case <-exited:
			return false, fmt.Errorf("%s ended: %s", argv[0], printed)
		default:
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		return err == nil && conn.Close() == nil, nil
	})
}

func quoted(command []string) string {
	var words []string
	for _, word := range command {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	return strings.Join(words, " ")
}

// supergateway starts a process for each session.
func (b *bench) supergateway(ctx context.Context, s subject) (*contender, error) {
	url, err := b.listen(ctx, b.peersDir(), nil, "node", "loopback.mjs", "--port", "PORT", "--stdio", "exec "+quoted(s.command),
		"--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none")
	return overHTTP("supergateway", url+"/mcp", ""), err
}

// mcpProxy shares one process between all sessions.
func (b *bench) mcpProxy(ctx context.Context, s subject) (*contender, error) {
	argv := []string{"node", filepath.Join(b.peersDir(), "node_modules/.bin/mcp-proxy"), "--host", "127.0.0.1", "--port", "PORT", "--server", "stream", "--"}
	url, err := b.listen(ctx, b.peersDir(), nil, append(argv, s.command...)...)
	return overHTTP("mcp-proxy", url+"/mcp", ""), err
}

// peers starts all three, with supergateway first.
func (b *bench) peers(ctx context.Context, s subject) (all []*contender, _ error) {
	for _, start := range []func(context.Context, subject) (*contender, error){b.supergateway, b.mcpProxy, b.contextForge} {
		c, err := start(ctx, s)
		if err != nil {
			return nil, err
		}
		if all = append(all, c); emulated() {
			break
		}
	}
	return all, nil
}
