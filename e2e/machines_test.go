package e2e_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/inorder"
	"bulkhead/sandboxes/ondemand"
)

// machine is a sandbox made by API.
type machine struct {
	t      *testing.T
	tenant *instance.Tenant
	id     string
}

type execResult struct {
	ondemand.Exit
	Stdout, Stderr string
}

func newMachine(t *testing.T, tenant *instance.Tenant, spec object) machine {
	t.Helper()
	var made ondemand.Sandbox
	harness.Do(t, tenant, http.MethodPost, "/sandboxes", spec, &made)
	return machine{t, tenant, made.ID}
}

func (m machine) path(rest string) string { return "/sandboxes/" + m.id + rest }

func (m machine) do(method, rest string, body, out any) {
	m.t.Helper()
	harness.Do(m.t, m.tenant, method, m.path(rest), body, out)
}

func (m machine) get() (sandbox ondemand.Sandbox) {
	m.t.Helper()
	m.do(http.MethodGet, "", nil, &sandbox)
	return sandbox
}

func (m machine) exec(command object) (result execResult) {
	m.t.Helper()
	m.do(http.MethodPost, "/exec", command, &result)
	return result
}

func (m machine) sh(command string) string {
	m.t.Helper()
	result := m.exec(object{"command": command, "timeout_seconds": harness.Patience.Seconds()})
	if result.Code != 0 {
		m.t.Fatalf("%s: %+v", command, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// withKey returns the tenant as a new key sees it.
func withKey(t *testing.T, tenant *instance.Tenant, spec object) (_ *instance.Tenant, id string) {
	t.Helper()
	var key struct{ ID, Key string }
	spec["name"] = "agent"
	harness.Do(t, tenant, http.MethodPost, "/keys", spec, &key)
	return &instance.Tenant{URL: tenant.URL, Slug: tenant.Slug, Key: key.Key}, key.ID
}

func TestSandboxAPI(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	running := harness.Start(t, world.open(t))
	tenant := harness.Tenant(t, running, "acme")
	m := newMachine(t, tenant, object{"template": "base", "ttl_seconds": 3600})
	equal(t, "who and where", m.sh("echo $(id -u) $PWD"), "0 /workspace")

	t.Log("Bad commands.")
	slow := m.exec(object{"command": "echo so far; sleep 1000 & wait", "timeout_seconds": 3})
	equal(t, "a timeout", fmt.Sprint(slow), fmt.Sprint(execResult{Exit: ondemand.Exit{Code: 137, TimedOut: true}, Stdout: "so far\n"}))
	m.sh("while pgrep -x sleep; do :; done")
	endless := m.exec(object{"command": "yes " + strings.Repeat("y", 4000), "timeout_seconds": 3600})
	equal(t, "endless output", fmt.Sprint(endless.Exit, len(endless.Stdout)), fmt.Sprint(ondemand.Exit{Code: 137, Truncated: true}, 8<<20))
	for body, why := range inorder.Map(map[string]string{
		`{}`: "command must be", `{"command":"true","timeout_seconds":0}`: "timeout_seconds", `{"command":"true","cwd":"absent"}`: "no folder", `{"command":["ls"]}`: "must be a string",
	}) {
		contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPost, m.path("/exec"), body), why)
	}
	for body, why := range inorder.Map(map[string]string{
		`{"template":"alpine"}`: "no template", `{"ttl_seconds":0}`: "ttl_seconds", `{"limits":{"memory_mb":1}}`: "memory_mb", `{"egress":{"allow":["nonsense"]}}`: "nonsense",
	}) {
		contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPost, "/sandboxes", body), why)
	}

	t.Log("Paths and links stay in the guest.")
	hostFile := filepath.Join(t.TempDir(), "host-file")
	if err := os.WriteFile(hostFile, []byte("the host's"), 0o644); err != nil {
		t.Fatal(err)
	}
	m.sh("ln -s " + hostFile + " link; mkfifo pipe")
	for _, path := range []string{hostFile, "../../.." + hostFile, "link"} {
		refused(t, tenant, http.StatusNotFound, http.MethodGet, m.path("/files?path="+path), nil)
	}
	m.do(http.MethodPut, "/files?path=../../.."+hostFile, "the guest's", nil)
	onHost, _ := os.ReadFile(hostFile)
	equal(t, "the two files", string(onHost)+", "+m.sh("cat link"), "the host's, the guest's")
	contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodGet, m.path("/files?path=pipe"), nil), "not a regular file")
	cut, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(tenant.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	_, _ = fmt.Fprintf(cut, "PUT /api/v1%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: 99\r\n\r\nhalf", m.path("/files?path=link"), tenant.Key)
	_ = cut.(*net.TCPConn).CloseWrite()
	_, _ = io.Copy(io.Discard, cut)
	equal(t, "after half an upload", fmt.Sprint(cut.Close(), m.sh("cat link")), "<nil>the guest's")

	t.Log("Egress changes while it runs, and a fork inherits it.")
	fetch := "curl -sf https://" + world.host("api.test") + "/ || echo refused"
	equal(t, "by default", m.sh(fetch), "refused")
	m.do(http.MethodPut, "/egress", object{"allow": []string{world.host("api.test")}}, nil)
	var forked struct{ Items []ondemand.Sandbox }
	m.do(http.MethodPost, "/fork", object{"count": 2}, &forked)
	m.do(http.MethodPut, "/egress", object{}, nil)
	equal(t, "the parent", m.sh(fetch), "refused")
	for _, copied := range forked.Items {
		equal(t, "a copy", machine{t, tenant, copied.ID}.sh(fetch), "reached with")
		machine{t, tenant, copied.ID}.do(http.MethodDelete, "", nil, nil)
	}
	var trail json.RawMessage
	harness.Do(t, tenant, http.MethodGet, "/audit?limit=200", nil, &trail)
	contains(t, string(trail), `"kind":"egress"`, "sandbox/exec", "echo so far", "POST /sandboxes/:id/fork")

	t.Log("An idempotency key makes one sandbox.")
	create := func(body string) (status int, id string) {
		request, _ := http.NewRequestWithContext(harness.Context(t), http.MethodPost, tenant.URL+"/api/v1/sandboxes", strings.NewReader(body))
		request.Header.Set("Idempotency-Key", "once")
		response, err := instance.HTTPClient(tenant.Key).Do(request)
		if err != nil {
			return 0, err.Error()
		}
		defer func() { _ = response.Body.Close() }()
		var made ondemand.Sandbox
		_ = json.NewDecoder(response.Body).Decode(&made) // A refusal has no ID.
		return response.StatusCode, made.ID
	}
	var racing sync.WaitGroup
	ids := make([]string, 5)
	for i := range ids {
		racing.Go(func() { _, ids[i] = create(`{}`) })
	}
	racing.Wait()
	equal(t, "the IDs", strings.Join(ids, ""), strings.Repeat(ids[0], len(ids)))
	status, _ := create(`{"ttl_seconds":5}`)
	equal(t, "another request with the key", status, http.StatusConflict)
	brief := machine{t, tenant, ids[0]}

	t.Log("An agent key needs scopes, and sees only its own.")
	plain, _ := withKey(t, tenant, object{})
	creator, _ := withKey(t, tenant, object{"scopes": []string{"sandbox:create"}})
	worker, workerID := withKey(t, tenant, object{"scopes": []string{"sandbox:create", "sandbox:exec"}})
	contains(t, refused(t, plain, http.StatusForbidden, http.MethodPost, "/sandboxes", nil), "sandbox:create")
	contains(t, refused(t, creator, http.StatusForbidden, http.MethodPost, m.path("/exec"), `{"command":"true"}`), "sandbox:exec")
	for _, stranger := range []*instance.Tenant{worker, harness.Tenant(t, running, "other")} {
		refused(t, stranger, http.StatusNotFound, http.MethodPost, m.path("/exec"), `{"command":"true"}`)
		refused(t, stranger, http.StatusNotFound, http.MethodDelete, m.path(""), nil)
	}
	own := newMachine(t, worker, object{})
	contains(t, refused(t, worker, http.StatusForbidden, http.MethodPut, own.path("/egress"), `{"default":"allow"}`), "sandbox:egress")
	streaming := send(t, http.MethodPost, tenant.URL+"/api/v1"+own.path("/exec"), worker.Key, "", `{"command":"echo early; sleep 1000","stream":true,"timeout_seconds":1000}`)
	defer func() { _ = streaming.Body.Close() }()
	events, event := json.NewDecoder(streaming.Body), object{}
	equal(t, "output before the end", fmt.Sprint(events.Decode(&event), event), "<nil> map[stdout:early\n]")
	contains(t, refused(t, worker, http.StatusConflict, http.MethodPost, own.path("/fork"), nil), "in progress")
	harness.Do(t, tenant, http.MethodDelete, "/keys/"+workerID, nil, nil)
	contains(t, fmt.Sprint(events.Decode(&event), event), "revoked")
	machine{t, tenant, own.id}.do(http.MethodDelete, "", nil, nil)

	t.Log("A restart pauses them, and their time runs on.")
	m.sh("setsid sleep 4321 >/dev/null 2>&1 &")
	until := m.get().ExpiresAt
	brief.do(http.MethodPost, "/pause", nil, nil)
	brief.do(http.MethodPost, "/extend", object{"ttl_seconds": 2}, nil)
	if err := running.Stop(); err != nil {
		t.Fatal(err)
	}
	running = harness.Restart(t, running.Options)
	tenant.URL = running.URL
	harness.Until(t, "the brief one has ended", func() bool { return brief.get().State == ondemand.Ended })
	contains(t, refused(t, tenant, http.StatusNotFound, http.MethodPost, brief.path("/resume"), nil), "TTL ran out")
	equal(t, "the other", fmt.Sprint(m.get().State, m.get().ExpiresAt.Equal(until)), "pausedtrue")

	t.Log("A failed resume keeps the state.")
	states, _ := filepath.Glob(filepath.Join(running.DataDir, "sleeping/*/*/state"))
	if len(states) != 1 {
		t.Fatalf("the states are %v", states)
	}
	whole, _ := os.ReadFile(states[0])
	if err := os.WriteFile(states[0], whole[:len(whole)/2], 0o600); err != nil {
		t.Fatal(err)
	}
	refused(t, tenant, http.StatusServiceUnavailable, http.MethodPost, m.path("/resume"), nil)
	if err := os.WriteFile(states[0], whole, 0o600); err != nil {
		t.Fatal(err)
	}
	contains(t, m.sh("pgrep -a sleep; cat link"), "sleep 4321", "the guest's")
}
