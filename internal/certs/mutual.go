package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
)

// The names that the certificates of a cluster's two roles must have.
const (
	FrontName  = "front.bulkhead"
	WorkerName = "worker.bulkhead"
)

// Mutual is one role's side of the TLS inside a cluster.
type Mutual struct {
	own   Source
	roots *x509.CertPool
}

// LoadMutual reads tls.crt, tls.key and ca.crt from a folder. The certificate must be for name. A renewed
// one is used without a restart, and a new authority is not.
func LoadMutual(dir, name string, log *slog.Logger) (m Mutual, err error) {
	if m.own, err = FromFiles(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), os.Open, log); err != nil {
		return m, err
	}
	authority, err := os.ReadFile(filepath.Join(dir, "ca.crt"))
	if err != nil {
		return m, err
	}
	if m.roots = x509.NewCertPool(); !m.roots.AppendCertsFromPEM(authority) {
		return m, fmt.Errorf("ca.crt in %s holds no certificate in PEM", dir)
	}
	own, _ := m.own(nil) // It has been read.
	if own.Leaf.VerifyHostname(name) != nil {
		return m, fmt.Errorf("tls.crt in %s must be for the name %s, and is for %q", dir, name, own.Leaf.DNSNames)
	}
	return m, nil
}

// Server admits only fronts. A worker's certificate commands nothing.
func (m Mutual) Server() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, GetCertificate: m.own, NextProtos: []string{"h2", "http/1.1"},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: m.roots,
		VerifyConnection: func(state tls.ConnectionState) error { return state.PeerCertificates[0].VerifyHostname(FrontName) },
	}
}

// Client is for connections to the role that has name.
func (m Mutual) Client(name string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: name, RootCAs: m.roots,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return m.own(nil) },
	}
}
