package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"time"

	"bulkhead/e2e/instance"
)

// piped is a session with no gateway at all.
type piped struct {
	command *exec.Cmd
	stdin   io.Writer
	stdout  *bufio.Reader
	lastID  int64
}

func startPiped(ctx context.Context, s subject) (*piped, error) {
	p := &piped{command: exec.CommandContext(ctx, s.command[0], s.command[1:]...)}
	stdin, inErr := p.command.StdinPipe()
	stdout, outErr := p.command.StdoutPipe()
	p.stdin, p.stdout = stdin, bufio.NewReader(stdout)
	return p, errors.Join(inErr, outErr, p.command.Start())
}

func (p *piped) shakeHands() (session, error) {
	_, err := p.request("initialize", instance.Hello)
	if err == nil {
		_, err = io.WriteString(p.stdin, `{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n")
	}
	return p, err
}

func bare(s subject) *contender {
	return &contender{name: "bare stdio", open: func(ctx context.Context) (session, error) {
		p, err := startPiped(ctx, s)
		if err != nil {
			return nil, err
		}
		return p.shakeHands()
	}}
}

// bareSpare is the floor of a warm pool: a process that has loaded, and that nobody has spoken to.
func bareSpare(s subject) *contender {
	const loading = 2 * time.Second
	var p *piped
	return &contender{
		name: "bare stdio, already started",
		open: func(context.Context) (session, error) { return p.shakeHands() },
		settle: func(ctx context.Context) (err error) {
			p, err = startPiped(ctx, s)
			time.Sleep(loading * patience())
			return err
		},
	}
}

func (p *piped) request(method, params string) (string, error) {
	p.lastID++
	_, err := io.WriteString(p.stdin, instance.Request(p.lastID, method, params)+"\n")
	for err == nil {
		var line []byte
		var reply instance.Reply
		if line, err = p.stdout.ReadBytes('\n'); json.Unmarshal(line, &reply) == nil && reply.ID == p.lastID && reply.Method == "" {
			return reply.Text()
		}
	}
	return "", err
}

func (p *piped) Call(_ context.Context, tool, args string) (string, error) {
	return p.request("tools/call", instance.ToolParams(tool, args))
}

func (p *piped) Close(context.Context) error {
	_, _ = p.command.Process.Kill(), p.command.Wait() // Being killed is its expected end.
	return nil
}
