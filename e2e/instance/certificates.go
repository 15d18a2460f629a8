package instance

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"time"
)

// WriteCertificates makes an authority, and under dir the --cluster-cert folders Front and Worker.
func WriteCertificates(dir string) error {
	_, authorityKey, _ := ed25519.GenerateKey(nil) // It never fails.
	authority := &x509.Certificate{Subject: pkix.Name{CommonName: "test"}, NotAfter: time.Now().AddDate(0, 0, 1), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	root, err := x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey)
	for _, role := range []string{Front, Worker} {
		public, private, _ := ed25519.GenerateKey(nil)
		own := &x509.Certificate{DNSNames: []string{role + ".bulkhead"}, NotAfter: authority.NotAfter, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
		signed, errSign := x509.CreateCertificate(rand.Reader, own, authority, public, authorityKey)
		key, errKey := x509.MarshalPKCS8PrivateKey(private)
		err = errors.Join(err, errSign, errKey, os.MkdirAll(filepath.Join(dir, role), 0o700))
		for name, block := range map[string]*pem.Block{"ca.crt": {Type: "CERTIFICATE", Bytes: root}, "tls.crt": {Type: "CERTIFICATE", Bytes: signed}, "tls.key": {Type: "PRIVATE KEY", Bytes: key}} {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, role, name), pem.EncodeToMemory(block), 0o600))
		}
	}
	return err
}
