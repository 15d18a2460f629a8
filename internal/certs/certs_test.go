package certs_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
	"github.com/libdns/libdns"
	"github.com/miekg/dns"

	"bulkhead/internal/certs"
	"bulkhead/internal/inorder"
)

const zoneName, tsigSecret = "example.test.", "c2VjcmV0LW9mLXRoZS16b25l"

// zone is an authoritative server that takes signed updates.
type zone struct {
	address string

	mu      sync.Mutex
	records []*dns.TXT
}

func serveZone(t *testing.T) *zone {
	z := &zone{}
	for {
		tcp, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = tcp.Close() })
		z.address = tcp.Addr().String()
		udp, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", z.address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = udp.Close() })
		for _, server := range []*dns.Server{{Listener: tcp}, {PacketConn: udp}} {
			server.Handler, server.TsigSecret = z, map[string]string{"acme.": tsigSecret}
			server.MsgAcceptFunc = func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept }
			go func() { _ = server.ActivateAndServe() }()
		}
		return z
	}
}

func (z *zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	z.mu.Lock()
	defer z.mu.Unlock()
	reply, asked := new(dns.Msg).SetReply(query), query.Question[0]
	switch {
	case query.Opcode == dns.OpcodeUpdate && (query.IsTsig() == nil || w.TsigStatus() != nil || asked.Name != zoneName):
		reply.Rcode = dns.RcodeNotAuth
	case query.Opcode == dns.OpcodeUpdate:
		change := query.Ns[0].(*dns.TXT)
		z.records = slices.DeleteFunc(z.records, func(r *dns.TXT) bool { return slices.Equal(r.Txt, change.Txt) })
		if change.Hdr.Class == dns.ClassINET {
			z.records = append(z.records, change)
		}
	case asked.Qtype == dns.TypeSOA && asked.Name == zoneName:
		reply.Answer = []dns.RR{&dns.SOA{Hdr: dns.RR_Header{Name: zoneName, Rrtype: dns.TypeSOA, Class: dns.ClassINET}, Ns: "ns." + zoneName, Mbox: "admin." + zoneName}}
	case asked.Qtype == dns.TypeTXT:
		for _, record := range z.records {
			if record.Hdr.Name == asked.Name {
				reply.Answer = append(reply.Answer, record)
			}
		}
	}
	_ = w.WriteMsg(reply)
}

func handshake(t *testing.T, source certs.Source, roots *x509.CertPool, name string) error {
	near, far := net.Pipe()
	defer func() { _, _ = near.Close(), far.Close() }()
	go func() {
		_ = tls.Server(far, &tls.Config{GetCertificate: source, SessionTicketsDisabled: true}).HandshakeContext(t.Context())
	}()
	_ = near.SetDeadline(time.Now().Add(time.Minute))
	return tls.Client(near, &tls.Config{ServerName: name, RootCAs: roots}).HandshakeContext(t.Context())
}

func TestAWildcardByDNSChallenge(t *testing.T) {
	t.Setenv("PEBBLE_VA_NOSLEEP", "1")
	z, quiet, store := serveZone(t), log.New(io.Discard, "", 0), db.NewMemoryStore()
	authority := ca.New(quiet, store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {ValidityPeriod: 90 * 24 * 3600}})
	front := wfe.New(quiet, store, va.New(quiet, 0, 0, false, z.address, store), authority, []string{"ca.test"}, false, false, 0, 0)
	directory := httptest.NewTLSServer(front.Handler())
	defer directory.Close()
	config := certs.ACME{
		Domain: "mcp.example.test", Directory: directory.URL + wfe.DirectoryPath, Email: "operator@example.test", Dir: t.TempDir(),
		Resolvers: []string{z.address}, Roots: x509.NewCertPool(), Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	config.Roots.AddCert(directory.Certificate())
	roots := x509.NewCertPool()
	roots.AddCert(authority.GetRootCert(0).Cert)
	open := func(key string) (err error) {
		if config.DNS, err = certs.NewProvider("rfc2136:"+z.address, key, nil); err != nil {
			t.Fatal(err)
		}
		source, stop, err := config.Open(t.Context())
		if err != nil {
			return err
		}
		defer stop()
		for _, name := range []string{"mcp.example.test", "github--acme.mcp.example.test"} {
			if err := handshake(t, source, roots, name); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		return nil
	}

	if err := open("acme:d3Jvbmc="); err == nil || !strings.Contains(err.Error(), "NOTAUTH") {
		t.Errorf("a wrong key gave %v", err)
	}
	if err := open("hmac-sha256:acme:" + tsigSecret); err != nil {
		t.Fatal(err)
	}
	z.mu.Lock()
	if len(z.records) > 0 {
		t.Errorf("challenges were left in the zone: %v", z.records)
	}
	z.mu.Unlock()
	directory.Close()
	if err := open("acme:" + tsigSecret); err != nil {
		t.Errorf("a restart needed the authority: %v", err)
	}
}

func TestACommandSetsRecords(t *testing.T) {
	program := filepath.Join(t.TempDir(), "hook")
	if err := os.WriteFile(program, []byte("#!/bin/sh\n[ \"$3\" = bad ] && echo no such zone && exit 1\necho \"$@\" >>\"$0.log\"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	provider, err := certs.NewProvider("command:"+program, "", func(ctx context.Context, c certs.Challenge) error { return certs.RunCommand(ctx, program, c) })
	if err != nil {
		t.Fatal(err)
	}
	records := []libdns.Record{libdns.TXT{Name: "_acme-challenge.mcp", Text: "proof"}}
	_, _ = provider.AppendRecords(t.Context(), zoneName, records)
	_, _ = provider.DeleteRecords(t.Context(), zoneName, records)
	if calls, _ := os.ReadFile(program + ".log"); string(calls) != "present _acme-challenge.mcp.example.test. proof\ncleanup _acme-challenge.mcp.example.test. proof\n" {
		t.Errorf("it was run as %q", calls)
	}
	if _, err := provider.AppendRecords(t.Context(), zoneName, []libdns.Record{libdns.TXT{Name: "x", Text: "bad"}}); err == nil || !strings.Contains(err.Error(), "no such zone") {
		t.Errorf("its failure gave %v", err)
	}
}

func TestBadProvidersAreRefusedWithoutTheirSecrets(t *testing.T) {
	for spec, secret := range inorder.Map(map[string]string{"route": "hush", "cloudflare": "", "rfc2136:ns.test": "hush", "rfc2136:ns.test:53": "hmac-md5:key:hush", "command:/no/such": "hush"}) {
		if _, err := certs.NewProvider(spec, secret, nil); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s gave %v", spec, err)
		}
	}
}
