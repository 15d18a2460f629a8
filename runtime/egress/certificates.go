package egress

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"sync"
	"time"

	"bulkhead/internal/netrule"
)

const (
	// keepCertificate is well within the time for which one is signed.
	keepCertificate = 30 * time.Minute
	maxCertificates = 64
)

// certificates are those that one pass shows its guest. The key that signs them stays in the front.
type certificates struct {
	mu     sync.Mutex
	byHost map[string]*tls.Certificate
	until  time.Time
}

func (c *certificates) get(ctx context.Context, from Secrets, target netrule.Target) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.until) || len(c.byHost) >= maxCertificates {
		c.byHost, c.until = map[string]*tls.Certificate{}, time.Now().Add(keepCertificate)
	}
	if known := c.byHost[target.Host]; known != nil {
		return known, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	signed, err := from.Certify(ctx, target.String(), public)
	if err != nil {
		return nil, err
	}
	c.byHost[target.Host] = &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}
	return c.byHost[target.Host], nil
}
