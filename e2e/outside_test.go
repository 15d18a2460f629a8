package e2e_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"bulkhead/e2e/instance"
	"bulkhead/runtime/egress/egresstest"
)

// outside is the mock internet: one HTTPS server on loopback under several names.
type outside struct {
	ca   egresstest.Authority
	port uint16
	// routes takes more handlers.
	routes *http.ServeMux

	mu sync.Mutex
	// received has the credentials of the latest request to each name.
	received map[string]string
}

var outsideNames = []string{"api.test", "other.test", "denied.test", "auth.test", "db.test"}

func newOutside(t *testing.T) *outside {
	o := &outside{ca: egresstest.NewAuthority(t), received: map[string]string{}}
	repositories := t.TempDir()
	git, err := exec.LookPath("git")
	if err == nil {
		err = exec.CommandContext(t.Context(), "sh", "-ec", `git init -qb main "$0"; git -C "$0" -c user.name=t -c user.email=t@t.test commit -qm cloned --allow-empty`, repositories+"/repo").Run()
	}
	if err != nil {
		t.Fatal(err)
	}
	routes := http.NewServeMux()
	o.routes = routes
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, "reached with "+r.Header.Get("Authorization"))
	})
	routes.Handle("/robots.txt", http.NotFoundHandler())
	routes.Handle("/repo/", &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1"}})
	routes.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		_, secret, _ := r.BasicAuth()
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token":"minted-for-%s","expires_in":3600}`, secret)
	})
	server := o.ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		credentials := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if _, password, ok := r.BasicAuth(); ok {
			credentials = password
		}
		if credentials == "" && strings.HasPrefix(r.URL.Path, "/repo/") {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		o.mu.Lock()
		o.received[r.TLS.ServerName] = credentials
		o.mu.Unlock()
		routes.ServeHTTP(w, r)
	}), outsideNames...)
	o.port = netip.MustParseAddrPort(server.Listener.Addr().String()).Port()
	return o
}

func (o *outside) host(name string) string { return fmt.Sprintf("%s:%d", name, o.port) }

// take returns what a name last received, and forgets it.
func (o *outside) take(name string) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	credentials, reached := o.received[name]
	if delete(o.received, name); !reached {
		return "no request"
	}
	return credentials
}

// open gives an instance the flags that lead to it.
func (o *outside) open(t *testing.T) func(*instance.Options) {
	ca := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, []byte(o.ca.PEM()), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(options *instance.Options) {
		options.ServeArgs = append(options.ServeArgs, "--egress-ca", ca, "--egress-allow-private", "127.0.0.1/32", "--egress-resolve", "closed.test=127.0.0.2")
		for _, name := range outsideNames {
			options.ServeArgs = append(options.ServeArgs, "--egress-resolve", name+"=127.0.0.1")
		}
	}
}
