// Package certs supplies the front door's certificate: from files, or from an ACME
// authority. Either way a renewed one is served without a restart, and a failed
// renewal leaves the old one in use.
package certs

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
)

// Source is a tls.Config's GetCertificate.
type Source func(*tls.ClientHelloInfo) (*tls.Certificate, error)

type files struct {
	certPath, keyPath string
	open              func(path string) (*os.File, error)
	log               *slog.Logger

	mu      sync.Mutex
	stamp   string
	current *tls.Certificate
}

// FromFiles serves a chain and its key, both in PEM. They are read again at the
// first handshake after either changes.
func FromFiles(certPath, keyPath string, open func(path string) (*os.File, error), log *slog.Logger) (Source, error) {
	f := &files{certPath: certPath, keyPath: keyPath, open: open, log: log}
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
	chain, unreadChain := f.read(f.certPath)
	key, unreadKey := f.read(f.keyPath)
	err := errors.Join(unreadChain, unreadKey)
	stamp := fmt.Sprintf("%s%s%v", chain, key, err)
	if stamp == f.stamp {
		return nil
	}
	f.stamp = stamp
	pair, unusable := tls.X509KeyPair(chain, key)
	if err = cmp.Or(err, unusable); err != nil {
		return fmt.Errorf("load %s and %s: %w", f.certPath, f.keyPath, err)
	}
	f.current = &pair
	return nil
}

func (f *files) read(path string) ([]byte, error) {
	file, err := f.open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It is only read.
	return io.ReadAll(file)
}
