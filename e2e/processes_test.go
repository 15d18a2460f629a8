package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/internal/inorder"
	"bulkhead/sandboxes/ondemand"
)

// streamed is any line of a process's output, or of a watch.
type streamed struct {
	Stdout, Stderr, Type, Path string
	Offset                     int64
	Process                    *ondemand.Process
	Error                      struct{ Code string }
}

// stream returns a function that reads the next line of a reply.
func (m machine) stream(rest string) func() streamed {
	m.t.Helper()
	response := open(m.t, m.tenant.URL+"/api/v1"+m.path(rest), m.tenant.Key)
	m.t.Cleanup(func() { _ = response.Body.Close() })
	equal(m.t, "the status of "+rest, response.StatusCode, http.StatusOK)
	lines := json.NewDecoder(response.Body)
	return func() (line streamed) {
		m.t.Helper()
		harness.Must(m.t, lines.Decode(&line))
		return line
	}
}

// start returns the path of a new background process.
func (m machine) start(spec object) string {
	m.t.Helper()
	var started ondemand.Process
	m.do(http.MethodPost, "/processes", spec, &started)
	return fmt.Sprint("/processes/", started.ID)
}

// printed reads until a stream has shown some text, or with none until it ends.
func printed(next func() streamed, wanted string) (text string, last streamed) {
	var all strings.Builder
	for last.Process == nil && last.Error.Code == "" && (wanted == "" || !strings.Contains(all.String(), wanted)) {
		last = next()
		all.WriteString(last.Stdout + last.Stderr)
	}
	return all.String(), last
}

func TestBackgroundProcessesAndFolders(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "processes")
	m := newMachine(t, tenant, object{})

	t.Log("A process takes input, and its reader goes on through a fork.")
	echo := m.start(object{"command": `echo ready; while read -r line; do echo "$line" >&2; done; exit 7`})
	next := m.stream(echo + "/output")
	_, first := printed(next, "ready\n")
	var forked struct{ Items []ondemand.Sandbox }
	m.do(http.MethodPost, "/fork", nil, &forked)
	copied := machine{t, tenant, forked.Items[0].ID}
	copied.do(http.MethodPost, echo+"/input", object{"stdin": "copy\n", "close": true}, nil)
	m.do(http.MethodPost, echo+"/input", object{"stdin": "é\n"}, nil)
	text, last := printed(next, "\n")
	equal(t, "what followed", fmt.Sprint(text, last.Stderr, last.Offset), "é\né\n9")
	text, last = printed(copied.stream(fmt.Sprint(echo, "/output?offset=", first.Offset)), "")
	equal(t, "the copy's own", fmt.Sprint(text, *last.Process.ExitCode), "copy\n7")
	copied.do(http.MethodDelete, "", nil, nil)

	t.Log("A pause ends the reader, and not the process.")
	m.do(http.MethodPost, "/pause", nil, nil)
	_, last = printed(next, "")
	equal(t, "the reader's end", last.Error.Code+" "+string(m.get().State), "sandbox_paused paused")
	text, last = printed(m.stream(echo+"/output?wait_seconds=0"), "")
	equal(t, "all so far", fmt.Sprint(text, last.Process.Running), "ready\né\ntrue")
	var ended ondemand.Process
	m.do(http.MethodPost, echo+"/signal", object{"signal": "hup"}, nil)
	m.do(http.MethodGet, echo+"/wait", nil, &ended)
	equal(t, "after a signal", *ended.ExitCode, 129)
	m.do(http.MethodGet, m.start(object{"command": "sleep 1000", "timeout_seconds": 0.2})+"/wait", nil, &ended)
	equal(t, "after a timeout", fmt.Sprint(*ended.ExitCode, ended.TimedOut), "137 true")

	t.Log("A reader gets all of a long output, and a later one is told where what is kept begins.")
	flood := m.start(object{"command": "read; head -c 12000000 /dev/zero | tr '\\0' x"})
	next = m.stream(flood + "/output")
	m.do(http.MethodPost, flood+"/input", object{"close": true}, nil)
	text, _ = printed(next, "")
	equal(t, "its length", len(text), 12_000_000)
	next = m.stream(flood + "/output")
	skipped := next().Offset
	text, _ = printed(next, "")
	equal(t, "skipped and kept", fmt.Sprint(skipped+int64(len(text)), len(text) > 4_000_000, len(text) <= 4<<20), "12000000 true true")

	t.Log("A terminal.")
	shell := m.start(object{"command": "bash -i", "pty": object{"columns": 91, "rows": 17}})
	next = m.stream(shell + "/output")
	m.do(http.MethodPost, shell+"/input", object{"stdin": "stty size\r"}, nil)
	printed(next, "17 91")
	m.do(http.MethodPost, shell+"/resize", object{"columns": 120, "rows": 40}, nil)
	m.do(http.MethodPost, shell+"/input", object{"stdin": "stty size; exit 5\r"}, nil)
	text, last = printed(next, "")
	contains(t, fmt.Sprint(text, " exit ", *last.Process.ExitCode), "40 120", " exit 5")

	t.Log("Bad requests.")
	idle := m.start(object{"command": "sleep 1000"})
	for request, why := range inorder.Map(map[string]string{
		echo + `/input {"stdin":"x"}`: "has ended", idle + `/signal {"signal":"LOUD"}`: `no signal "SIGLOUD"`, idle + `/resize {"columns":1,"rows":1}`: "no terminal",
		`/processes {"command":"true","pty":{}}`: "columns and rows", `/processes {"command":"true","cwd":"absent"}`: "no folder",
	}) {
		rest, body, _ := strings.Cut(request, " ")
		contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPost, m.path(rest), body), why)
	}
	refused(t, tenant, http.StatusNotFound, http.MethodGet, m.path("/processes/99/output"), nil)
	stranger, _ := withKey(t, tenant, object{"scopes": []string{"sandbox:exec"}})
	refused(t, stranger, http.StatusNotFound, http.MethodPost, m.path(idle+"/signal"), nil)
	var trail json.RawMessage
	harness.Do(t, tenant, http.MethodGet, "/audit?limit=200", nil, &trail)
	contains(t, string(trail), "sandbox/process", "echo ready", "/processes/:process/signal")
	lacks(t, string(trail), "stty size")

	t.Log("A watch sees what an archive brings, in folders that are new too.")
	m.sh("mkdir watched")
	next = m.stream("/files/watch?path=watched")
	m.do(http.MethodPut, "/files/archive?path=watched", string(tarball("a/b/", map[string]string{"c.txt": "deep"})), nil)
	await := func(kind, path string) {
		for line := next(); line.Type != kind || line.Path != "/workspace/watched/"+path; line = next() {
			if line.Error.Code != "" {
				t.Fatal(line)
			}
		}
	}
	await("created", "a/b/c.txt")
	equal(t, "the file", m.sh("cd watched/a/b; cat c.txt; echo more >>c.txt; mv c.txt d.txt"), "deep")
	await("modified", "a/b/c.txt")
	await("removed", "a/b/c.txt")
	await("created", "a/b/d.txt")
	m.do(http.MethodPost, "/snapshots", nil, nil)
	_, last = printed(next, "")
	equal(t, "a watch after a snapshot", last.Error.Code, "watch_interrupted")
	contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPut, m.path("/files/archive"), "plain text, at some length"), "not a gzipped tar")
	contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPut, m.path("/files/archive"), string(tarball("../", map[string]string{"x": ""}))), "outside the folder")
	refused(t, tenant, http.StatusNotFound, http.MethodGet, m.path("/files/archive?path=absent"), nil)
	m.do(http.MethodDelete, "", nil, nil)
}
