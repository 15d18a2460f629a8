//go:build compat

package compat

import (
	"crypto/tls"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/runtime/egress/egresstest"
)

// standIns serves on loopback the public documents that some servers can't start without, and
// returns the flags that lead their hosts there.
func standIns(t *testing.T, entries []entry) func(*instance.Options) {
	documents := map[string]string{}
	for _, e := range entries {
		maps.Copy(documents, e.Fetches)
	}
	hosts, authority, file := slices.Sorted(maps.Keys(documents)), egresstest.NewAuthority(t), filepath.Join(t.TempDir(), "ca.pem")
	harness.Must(t, os.WriteFile(file, []byte(authority.PEM()), 0o600))
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:443")
	harness.Must(t, err)
	server := &httptest.Server{Listener: listener, TLS: &tls.Config{Certificates: []tls.Certificate{authority.Issue(t, hosts...)}}}
	server.Config = &http.Server{ReadHeaderTimeout: harness.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, documents[r.TLS.ServerName])
	})}
	server.StartTLS()
	t.Cleanup(server.Close)
	return func(o *instance.Options) {
		o.ServeArgs = append(o.ServeArgs, "--egress-ca", file)
		for _, host := range hosts {
			o.ServeArgs = append(o.ServeArgs, "--egress-resolve", host+"=127.0.0.1")
		}
	}
}
