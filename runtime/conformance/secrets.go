package conformance

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/internal/sparse"
	"bulkhead/runtime/egress/egresstest"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// inSnapshots reports whether any baked snapshot holds text.
func inSnapshots(t *testing.T, dir string, text []byte) (found bool) {
	t.Helper()
	for _, path := range must(filepath.Glob(filepath.Join(dir, "*", "*")))(t) {
		file := must(os.Open(path))(t)
		var window []byte
		check(t, sparse.Blocks(file, func(_ int64, data []byte) error {
			window = append(window[max(0, len(window)-len(text)):], data...)
			found = found || bytes.Contains(window, text)
			return nil
		}))
		check(t, file.Close())
	}
	return found
}

// searchGuest is a script that names each environment, and each file that can be
// written or that was written for the server, that holds text.
func searchGuest(text string) string {
	half := len(text) / 2 // So that it doesn't find itself.
	return fmt.Sprintf(`printf '%%s%%s\n' %s %s | grep -rlsFf - /proc/[0-9]*/environ /srv /home /tmp /run /etc/ssl/certs/*.crt /etc/ssl/certs/bulkhead.pem; true`, text[:half], text[half:])
}

func (s Suite) brokeredSecret(t *testing.T) {
	const placeholder = "placeholder_of_the_token"
	token, internet := "token"+rand.Text(), egresstest.NewAuthority(t)
	secrets := &egresstest.Secrets{CA: egresstest.NewAuthority(t)}
	secrets.Set("api", token)
	received := make(chan string, 8)
	hosts := internet.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		received <- r.Header.Get("Authorization")
		_, _ = io.WriteString(w, r.Host+" got "+r.Header.Get("Authorization"))
	}), "api.test", "other.test", "denied.test")
	world := &outside{echo: hosts.Listener}
	var snapshots string
	m := s.runtime(t, func(cfg *runtimetest.Config) {
		cfg.Front.Dialer, cfg.Front.Secrets, snapshots = world.dialer(), secrets, cfg.Instance.DataDir+"/snapshots"
		cfg.Front.Dialer.Roots = egresstest.Roots(internet)
	})
	server := template(sandbox.Node, "node", "--input-type=module", "-e", fixture(t, "fetcher.mjs"))
	server.Owner, server.Trust, server.Process.Env = "server", internet.PEM()+secrets.CA.PEM(), map[string]string{"TOKEN": placeholder}
	m.Pools.SetEgress(tenant, "server", sandbox.Egress{
		Allow:       []string{"api.test:443", "other.test:443"},
		Credentials: []sandbox.Credential{{Secret: "api", Placeholder: placeholder, Hosts: []string{"api.test:443"}}},
	})
	if baked := must(m.Bake(t.Context(), tenant, server, nodes.For{}))(t); baked.BeforeStart {
		t.Fatalf("the snapshot was taken before the start, because %s", baked.Why)
	}
	box := must(m.Launch(t.Context(), tenant, server, nodes.For{}))(t)
	client := talk(box.Stdio())
	for host, want := range inorder.Map(map[string]string{"api.test": token, "other.test": placeholder}) {
		if got := client.ask(t, "https://"+host); got != host+" got Bearer "+placeholder {
			t.Fatalf("the guest read %q from %s", got, host)
		}
		if got := <-received; got != "Bearer "+want {
			t.Errorf("%s received %q, want %q", host, got, want)
		}
	}
	if got := client.ask(t, "https://denied.test"); !strings.HasPrefix(got, "failed") || !slices.Equal(box.Blocked(), []string{"denied.test:443"}) {
		t.Errorf("a denied host gave %q, and the blocked are %v", got, box.Blocked())
	}
	world.neverAsked(t, "denied.test")

	if sh(t, box, searchGuest(placeholder)) == "" || !inSnapshots(t, snapshots, []byte(placeholder)) {
		t.Error("the searches don't find the placeholder, so they prove nothing")
	}
	expect(t, box, searchGuest(token), "")
	if inSnapshots(t, snapshots, []byte(token)) || inSnapshots(t, snapshots, must(secrets.CA.PrivateKey.(*ecdsa.PrivateKey).Bytes())(t)) {
		t.Error("the snapshot holds the token or the CA's key")
	}
}

func (s Suite) exposedSecret(t *testing.T) {
	first, second := "first"+rand.Text(), "second"+rand.Text()
	secrets := &egresstest.Secrets{}
	var snapshots string
	m := s.runtime(t, func(cfg *runtimetest.Config) {
		cfg.Front.Secrets, snapshots = secrets, cfg.Instance.DataDir+"/snapshots"
	})
	// It claims a runtime that could be snapshotted after its start.
	server := template(sandbox.Python, "sh", "-c", `read -r _; echo "$PASSWORD $0 $(cat /run/secrets/db)"; read -r _; echo "bad password $PASSWORD" >&2`, "--password={db}")
	server.Exposed = []sandbox.Exposure{{Secret: "db", Env: "PASSWORD"}, {Secret: "db", Arg: "{db}"}, {Secret: "db", File: "/run/secrets/db"}}
	for _, value := range []string{first, second} {
		secrets.Set("db", value)
		box := must(m.Launch(t.Context(), tenant, server, nodes.For{}))(t)
		if got := talk(box.Stdio()).ask(t, ""); got != value+" --password="+value+" "+value {
			t.Errorf("the server was given %q", got)
		}
		refused(t, box, exchange(value+".evil.test", 443), "Connection reset")
		must(io.WriteString(box.Stdio(), "\n"))(t)
		<-box.Done()
		if got := box.Ended().Stderr; got != "bad password [secret db]\n" || !slices.Equal(box.Blocked(), []string{"[secret]:443"}) {
			t.Errorf("its stderr is %q, and it was refused %v", got, box.Blocked())
		}
		if inSnapshots(t, snapshots, []byte(value)) {
			t.Error("the snapshot holds the value")
		}
	}
}
