// Package certs supplies the front door's certificate: from files, or from an ACME
// authority. Either way a renewed one is served without a restart, and a failed
// renewal leaves the old one in use.
package certs

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"sync"
)

// Source is a tls.Config's GetCertificate.
type Source func(*tls.ClientHelloInfo) (*tls.Certificate, error)

type files struct {
	certPath, keyPath string
	log               *slog.Logger

	mu      sync.Mutex
	stamp   string
	current *tls.Certificate
}

// FromFiles serves a chain and its key, both in PEM. They are read again at the
// first handshake after either changes.
func FromFiles(certPath, keyPath string, log *slog.Logger) (Source, error) {
	f := &files{certPath: certPath, keyPath: keyPath, log: log}
	if err := f.refresh(); err != nil {
		return nil, err
	}
	return f.get, nil
}

func (f *files) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.refresh(); err != nil {
		// A renewal writes one file before the other, so this may pass.
		f.log.Warn("The certificate's files changed and can't be used, so the earlier certificate is served", "error", err)
	}
	return f.current, nil
}

// refresh fails only once for each state of the files.
func (f *files) refresh() error {
	stamp := stampOf(f.certPath) + stampOf(f.keyPath)
	if stamp == f.stamp {
		return nil
	}
	f.stamp = stamp
	pair, err := tls.LoadX509KeyPair(f.certPath, f.keyPath)
	if err != nil {
		return fmt.Errorf("load %s and %s: %w", f.certPath, f.keyPath, err)
	}
	f.current = &pair
	return nil
}

func stampOf(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintln(info.Size(), info.ModTime().UnixNano())
}
