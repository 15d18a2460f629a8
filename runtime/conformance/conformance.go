// Package conformance is the one suite that every driver must pass. It runs real
// guests, and states each rule by what a guest or its neighbour can observe.
package conformance

import (
	"bufio"
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

//go:embed testdata
var testdata embed.FS

// Suite is a driver under test.
type Suite struct{ Open runtimetest.OpenDriver }

// Run runs every rule as a subtest.
func (s Suite) Run(t *testing.T) {
	for _, rule := range []struct {
		name string
		test func(*testing.T)
	}{
		{"Processes", s.processes},
		{"Files", s.files},
		{"Terminal", s.terminal},
		{"Network", s.network},
		{"Egress", s.egress},
		{"BrokeredSecret", s.brokeredSecret},
		{"ExposedSecret", s.exposedSecret},
		{"Limits", s.limits},
		{"NodeCopies", s.nodeCopies},
		{"PythonCopies", s.pythonCopies},
		{"BeforeStart", s.beforeStart},
		{"NoSubprocesses", s.noSubprocesses},
		{"OwnImage", s.ownImage},
		{"Mounts", s.mounts},
		{"DataTransfer", s.dataTransfer},
		{"FailingServers", s.failingServers},
		{"FailingMachines", s.failingMachines},
		{"DamagedSnapshot", s.damagedSnapshot},
		{"RunningSnapshot", s.runningSnapshot},
		{"StdioAcrossDetaches", s.stdioAcrossDetaches},
		{"UnreadBytes", s.unreadBytes},
		{"UnrulyStdio", s.unrulyStdio},
		{"SocketOrPipes", s.socketOrPipes},
		{"Sleep", s.sleep},
		{"SleepingBase", s.sleepingBase},
		{"Forks", s.forks},
		{"ForksReseed", s.forksReseed},
		{"DataFolder", s.dataFolder},
		{"PortServer", s.portServer},
		{"Freeze", s.freeze},
		{"Reclaim", s.reclaim},
	} {
		t.Run(rule.name, rule.test)
	}
}

const tenant = "acme"

func (s Suite) runtime(t *testing.T, change ...func(*runtimetest.Config)) *runtimetest.Runtime {
	t.Helper()
	return runtimetest.NewOn(t, s.Open, change...)
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func boot(t *testing.T, m *runtimetest.Runtime) *nodes.Sandbox {
	t.Helper()
	return must(m.Boot(t.Context(), tenant, node.Boot{Limits: runtimetest.Limits}, sandbox.Egress{}, nodes.For{}))(t)
}

// executor is a nodes.Sandbox or a guest.Client.
type executor interface {
	Exec(ctx context.Context, process sandbox.Process, stdin io.Reader, stdout, stderr io.Writer) (sandbox.Exit, error)
}

// try runs a script as the server's user, and returns all that it printed.
func try(t *testing.T, in executor, script string) (string, sandbox.Exit) {
	t.Helper()
	var output bytes.Buffer
	exit := must(in.Exec(t.Context(), sandbox.Process{Argv: []string{"bash", "-c", script}}, nil, &output, &output))(t)
	return strings.TrimSpace(output.String()), exit
}

// sh is try for a script that must succeed.
func sh(t *testing.T, in executor, script string) string {
	t.Helper()
	output, exit := try(t, in, script)
	if !exit.OK() {
		t.Fatalf("%q %s: %s", script, exit, output)
	}
	return output
}

func expect(t *testing.T, in executor, script, want string) {
	t.Helper()
	if got := sh(t, in, script); got != want {
		t.Errorf("%q printed %q, want %q", script, got, want)
	}
}

func refused(t *testing.T, in executor, script, why string) {
	t.Helper()
	if output, exit := try(t, in, script); exit.OK() || !strings.Contains(output, why) {
		t.Errorf("%q %s and printed %q, want a failure with %q", script, exit, output, why)
	}
}

func fixture(t *testing.T, name string) string {
	t.Helper()
	return string(must(testdata.ReadFile("testdata/" + name))(t))
}

// conversation is a line-by-line exchange with a server.
type conversation struct {
	io.Writer
	lines *bufio.Reader
}

func talk(stdio io.ReadWriter) conversation { return conversation{stdio, bufio.NewReader(stdio)} }

func (c conversation) ask(t *testing.T, line string) string {
	t.Helper()
	must(fmt.Fprintln(c, line))(t)
	return strings.TrimSpace(must(c.lines.ReadString('\n'))(t))
}

func (c conversation) askJSON(t *testing.T, reply any) {
	t.Helper()
	line := c.ask(t, "")
	if err := json.Unmarshal([]byte(line), reply); err != nil {
		t.Fatalf("%v in %q", err, line)
	}
}
