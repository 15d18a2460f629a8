package certs

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// DefaultDirectory is Let's Encrypt's.
const DefaultDirectory = certmagic.LetsEncryptProductionCA

const (
	challengeTTL       = time.Minute
	propagationTimeout = 5 * time.Minute
)

// Provider adds and removes a zone's records.
type Provider = certmagic.DNSProvider

// ACME says where to get certificates for a domain and the names directly under it.
// Only the DNS challenge can prove a wildcard, so no other is tried.
type ACME struct {
	Domain, Directory, Email string
	// AccountID and AccountKey are an external account binding, if the authority wants one.
	AccountID, AccountKey string
	// Dir keeps the account and the certificates.
	Dir string
	DNS Provider
	// Resolvers find the zone, and see the challenge appear. The default is the host's.
	Resolvers []string
	// Delegate is where _acme-challenge.<Domain> points, if it is a CNAME.
	Delegate string
	// Roots verify the authority. Nil means the host's.
	Roots *x509.CertPool
	Log   *slog.Logger
}

// Open returns once there are certificates, and renews them until stop is called.
func (a ACME) Open(ctx context.Context) (_ Source, stop func(), err error) {
	log := zap.New(toSlog{LevelEnabler: zapcore.InfoLevel, log: a.Log})
	var config *certmagic.Config
	made := make(chan struct{})
	cache := certmagic.NewCache(certmagic.CacheOptions{Logger: log, GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) {
		<-made
		return config, nil
	}})
	config = certmagic.New(cache, certmagic.Config{
		Storage: &certmagic.FileStorage{Path: a.Dir}, Logger: log, DefaultServerName: a.Domain, FallbackServerName: a.Domain,
	})
	issuer := certmagic.ACMEIssuer{
		CA: a.Directory, Email: a.Email, Agreed: true, TrustedRoots: a.Roots, Logger: log,
		DisableHTTPChallenge: true, DisableTLSALPNChallenge: true,
		DNS01Solver: &certmagic.DNS01Solver{DNSManager: certmagic.DNSManager{
			DNSProvider: a.DNS, TTL: challengeTTL, PropagationTimeout: propagationTimeout, Resolvers: a.Resolvers, OverrideDomain: a.Delegate, Logger: log,
		}},
	}
	if a.AccountID != "" {
		issuer.ExternalAccount = &acme.EAB{KeyID: a.AccountID, MACKey: a.AccountKey}
	}
	config.Issuers = []certmagic.Issuer{certmagic.NewACMEIssuer(config, issuer)}
	close(made)
	for _, name := range []string{a.Domain, "*." + a.Domain} {
		err := config.ManageSync(ctx, []string{name})
		if err == nil {
			continue
		}
		if !slices.ContainsFunc(cache.AllMatchingCertificates(name), func(c certmagic.Certificate) bool { return !c.Expired() }) {
			cache.Stop()
			return nil, nil, fmt.Errorf("get a certificate for %s from %s: %w", name, a.Directory, err)
		}
		a.Log.Warn("A certificate was not renewed. It is still valid, and will be tried again", "name", name, "error", err)
	}
	return config.GetCertificate, cache.Stop, nil
}

// toSlog puts certmagic's messages in Bulkhead's log.
type toSlog struct {
	zapcore.LevelEnabler
	log *slog.Logger
}

func (t toSlog) With(fields []zapcore.Field) zapcore.Core {
	values := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(values)
	}
	for name, value := range values.Fields {
		t.log = t.log.With(name, value)
	}
	return t
}

func (t toSlog) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if t.Enabled(entry.Level) {
		return checked.AddCore(entry, t)
	}
	return checked
}

func (t toSlog) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	// Both count from info at 0, slog in steps of 4.
	t.With(fields).(toSlog).log.Log(context.Background(), min(slog.Level(entry.Level)*4, slog.LevelError), "ACME: "+entry.Message)
	return nil
}

func (toSlog) Sync() error { return nil }
