package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/miekg/dns"
	"github.com/spf13/pflag"

	"bulkhead/cmd/bulkhead/supervisor"
	"bulkhead/internal/certs"
)

const acmeFolder = "acme"

// tlsFlags say who ends TLS, and with what certificate.
type tlsFlags struct {
	certFile, keyFile   string
	dns, dnsSecret, eab string
	redirect            string
	trustedProxies      []string
	acme                certs.ACME

	// proveDomain runs the program of --acme-dns.
	proveDomain func(context.Context, certs.Challenge) error
	// proxies is set by check.
	proxies []netip.Prefix
}

func (f *tlsFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.certFile, "tls-cert", "", "a PEM chain for DOMAIN and *.DOMAIN, read again when it changes")
	flags.StringVar(&f.keyFile, "tls-key", "", "that certificate's key")
	flags.StringVar(&f.dns, "acme-dns", "", "get certificates by ACME, proving the domain through cloudflare, rfc2136:HOST[:PORT] or command:PROGRAM")
	flags.StringVar(&f.dnsSecret, "acme-dns-secret", "", "Cloudflare's API token, or a TSIG key as [ALGORITHM:]NAME:BASE64; prefer the variable")
	flags.StringVar(&f.acme.Email, "acme-email", "", "the address of the ACME account, which accepts the authority's terms")
	flags.StringVar(&f.acme.Directory, "acme-directory", certs.DefaultDirectory, "the ACME authority")
	flags.StringVar(&f.eab, "acme-eab", "", "an external account binding, as KEY_ID:HMAC_KEY; prefer the variable")
	flags.StringVar(&f.acme.Delegate, "acme-delegate", "", "the name that _acme-challenge.DOMAIN is a CNAME for")
	flags.StringSliceVar(&f.acme.Resolvers, "acme-resolver", nil, "a DNS server that sees the public zone, as HOST:PORT (repeats; default: the host's)")
	flags.StringVar(&f.redirect, "redirect-listen", "", "an address, such as :80, on which to redirect plain HTTP to TLS")
	flags.StringSliceVar(&f.trustedProxies, "trusted-proxy", nil, "a CIDR whose X-Forwarded-For and X-Request-Id are believed (repeats)")
}

// own reports whether Bulkhead itself ends TLS.
func (f *tlsFlags) own() bool { return f.certFile != "" || f.dns != "" }

func (f *tlsFlags) check(domain string) (err error) {
	f.proxies = nil
	for _, text := range f.trustedProxies {
		prefix, err := netip.ParsePrefix(text)
		if address, notAddress := netip.ParseAddr(text); notAddress == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return fmt.Errorf("--trusted-proxy %q is not a CIDR, such as 10.0.0.0/24", text)
		}
		f.proxies = append(f.proxies, prefix)
	}
	f.acme.AccountID, f.acme.AccountKey, _ = strings.Cut(f.eab, ":")
	switch {
	case (f.certFile == "") != (f.keyFile == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case f.redirect != "" && !f.own():
		return errors.New("--redirect-listen needs --tls-cert or --acme-dns")
	case f.dns == "":
		return nil
	case f.certFile != "":
		return errors.New("--acme-dns and --tls-cert are two ways to get a certificate: choose one")
	case isLocal(domain):
		return errors.New("--acme-dns needs a --domain of your own")
	case !strings.Contains(f.acme.Email, "@"):
		return errors.New("--acme-dns needs an address in --acme-email")
	case f.eab != "" && (f.acme.AccountID == "" || f.acme.AccountKey == ""):
		return errors.New("--acme-eab is not KEY_ID:HMAC_KEY")
	}
	if f.acme.DNS, err = certs.NewProvider(f.dns, f.dnsSecret, f.proveDomain); err != nil {
		return fmt.Errorf("--acme-dns: %w", err)
	}
	return nil
}

func isLocal(domain string) bool { return strings.HasSuffix("."+domain, ".localhost") }

// secure puts TLS on the listener, if Bulkhead ends it.
func (p *front) secure(ctx context.Context, listener, redirect net.Listener) (net.Listener, error) {
	if !p.tls.own() {
		return listener, nil
	}
	source, err := p.certificates(ctx)
	if err != nil {
		return nil, err
	}
	if redirect != nil {
		server := &http.Server{ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, Handler: redirector(p.domain, listener.Addr().(*net.TCPAddr).Port)}
		p.stop.Push(server.Close)
		go func() { _ = server.Serve(redirect) }() // It ends with Close.
	}
	p.watchExpiry(source)
	return tls.NewListener(listener, &tls.Config{GetCertificate: source, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}), nil
}

func (p *front) certificates(ctx context.Context) (certs.Source, error) {
	if p.tls.certFile != "" {
		source, err := certs.FromFiles(p.tls.certFile, p.tls.keyFile, p.openFile, p.log)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert: %w", err)
		}
		first, _ := source(nil)
		for _, name := range []string{p.domain, "server--tenant." + p.domain} {
			if first.Leaf.VerifyHostname(name) != nil {
				p.log.Warn("The certificate should be for the domain and for *.domain", "lacks", name)
			}
		}
		return source, nil
	}
	config := p.tls.acme
	config.Domain, config.Dir, config.Roots, config.Log = p.domain, filepath.Join(p.dataDir, acmeFolder), p.egress.dialer.Roots, p.log
	source, stop, err := config.Open(ctx)
	if err == nil {
		p.stop.Do(stop)
	}
	return source, err
}

// listenForRedirects returns nil without --redirect-listen.
func (p *front) listenForRedirects(ctx context.Context) (net.Listener, error) {
	if p.tls.redirect == "" {
		return nil, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.tls.redirect)
	if err != nil {
		return nil, fmt.Errorf("--redirect-listen: %w", err)
	}
	return listener, nil
}

// errands are those that TLS needs of root.
func (f *tlsFlags) errands(domain string) (errands supervisor.Errands) {
	if f.certFile != "" {
		errands.Files = []string{f.certFile, f.keyFile}
	}
	if program, found := strings.CutPrefix(f.dns, "command:"); found {
		errands.DNSCommand, errands.DNSNames = program, []string{dns.CanonicalName(cmp.Or(f.acme.Delegate, "_acme-challenge."+domain))}
	}
	return errands
}

// redirector sends only pages on. A client that followed a redirect with its key
// would go on sending that key in the clear, and never notice.
func redirector(domain string, port int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead || r.Header.Get("Authorization") != "" {
			http.Error(w, "Use https. This request was sent unencrypted, so replace any key that it carried.", http.StatusBadRequest)
			return
		}
		host := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
		if !strings.HasSuffix(host, "."+domain) || !domainName.MatchString(host) {
			host = domain
		}
		to := url.URL{Scheme: "https", Host: withPort(host, port), Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: r.URL.RawQuery}
		http.Redirect(w, r, to.String(), http.StatusMovedPermanently)
	})
}

// withPort is the host of an https URL.
func withPort(host string, port int) string {
	if port == 443 {
		return host
	}
	return host + ":" + strconv.Itoa(port)
}
