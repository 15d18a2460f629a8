package certs

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/libdns/cloudflare"
	"github.com/libdns/libdns"
	"github.com/miekg/dns"

	"bulkhead/internal/plaintext"
)

const (
	updateTimeout  = 30 * time.Second
	commandTimeout = 2 * time.Minute
	// clockSlack is the fudge that RFC 8945 recommends, in seconds.
	clockSlack = 300
)

// NewProvider reads "cloudflare", "rfc2136:HOST[:PORT]" or "command:PROGRAM". No
// error quotes the secret. run stands for RunCommand, which may be another process's to do.
func NewProvider(spec, secret string, run func(context.Context, Challenge) error) (Provider, error) {
	switch kind, where, _ := strings.Cut(spec, ":"); {
	case spec == "cloudflare" && secret == "":
		return nil, errors.New("cloudflare needs an API token as its secret")
	case spec == "cloudflare":
		return &cloudflare.Provider{APIToken: secret}, nil
	case kind == "rfc2136" && where != "":
		return newUpdater(where, secret)
	case kind == "command" && where != "":
		_, err := exec.LookPath(where)
		return changer(func(ctx context.Context, add bool, _ string, record libdns.RR) error {
			return run(ctx, Challenge{Present: add, Name: record.Name, Value: record.Data})
		}), err
	}
	return nil, fmt.Errorf("%q is not cloudflare, rfc2136:HOST[:PORT] or command:PROGRAM", spec)
}

// changer is a provider of TXT records, made from one function.
type changer func(ctx context.Context, add bool, zone string, record libdns.RR) error

func (c changer) AppendRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return c.each(ctx, true, zone, records)
}

func (c changer) DeleteRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return c.each(ctx, false, zone, records)
}

func (c changer) each(ctx context.Context, add bool, zone string, records []libdns.Record) ([]libdns.Record, error) {
	for i, record := range records {
		rr := record.RR()
		rr.Name = dns.Fqdn(libdns.AbsoluteName(rr.Name, zone))
		if err := c(ctx, add, dns.Fqdn(zone), rr); err != nil {
			return records[:i], err
		}
	}
	return records, nil
}

// newUpdater sends dynamic updates, signed with a key as `nsupdate -y` takes it.
func newUpdater(server, key string) (Provider, error) {
	if _, _, err := net.SplitHostPort(server); err != nil {
		server = net.JoinHostPort(strings.Trim(server, "[]"), "53")
	}
	parts := strings.Split(key, ":")
	if len(parts) == 2 {
		parts = slices.Insert(parts, 0, dns.HmacSHA256)
	}
	if _, err := base64.StdEncoding.DecodeString(parts[len(parts)-1]); err != nil || len(parts) != 3 || slices.Contains(parts, "") {
		return nil, errors.New("rfc2136 needs a TSIG key as its secret, written [ALGORITHM:]NAME:BASE64")
	}
	algorithm, name := dns.CanonicalName(parts[0]), dns.CanonicalName(parts[1])
	if !slices.Contains([]string{dns.HmacSHA256, dns.HmacSHA384, dns.HmacSHA512}, algorithm) {
		return nil, errors.New("the TSIG key's algorithm must be hmac-sha256, hmac-sha384 or hmac-sha512")
	}
	client := &dns.Client{Net: "tcp", Timeout: updateTimeout, TsigSecret: map[string]string{name: parts[2]}}
	return changer(func(ctx context.Context, add bool, zone string, record libdns.RR) error {
		header := dns.RR_Header{Name: record.Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: uint32(record.TTL.Seconds())}
		update, records := new(dns.Msg).SetUpdate(zone), []dns.RR{&dns.TXT{Hdr: header, Txt: []string{record.Data}}}
		if add {
			update.Insert(records)
		} else {
			update.Remove(records)
		}
		reply, _, err := client.ExchangeContext(ctx, update.SetTsig(name, algorithm, clockSlack, time.Now().Unix()), server)
		if reply != nil && reply.Rcode != dns.RcodeSuccess {
			return fmt.Errorf("%s refused to update %s with the key %s: %s", server, zone, name, dns.RcodeToString[reply.Rcode])
		}
		return err
	}), nil
}

// Challenge is a TXT record that proves a domain, to be presented or cleaned up.
type Challenge struct {
	Present     bool
	Name, Value string
}

// RunCommand runs `PROGRAM present|cleanup NAME VALUE`.
func RunCommand(ctx context.Context, program string, c Challenge) error {
	action := "cleanup"
	if c.Present {
		action = "present"
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	run := exec.CommandContext(ctx, program, action, c.Name, c.Value)
	run.WaitDelay = time.Second
	if out, err := run.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, action, err, plaintext.Tail(string(out), 1024))
	}
	return nil
}
