package main

import (
	"bytes"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"bulkhead/cmd/bulkhead/client"
	"bulkhead/internal/inorder"
)

func TestAFlagBeatsItsVariable(t *testing.T) {
	var s settings
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	s.addFlags(flags)
	env := map[string]string{"BULKHEAD_DOMAIN": "variable.test", "BULKHEAD_DATA_DIR": "/srv/data", "BULKHEAD_EGRESS_RESOLVE": "a.test=127.0.0.1,b.test=::1"}
	lookup := func(name string) (string, bool) { return env[name], env[name] != "" }
	if err := flags.Parse([]string{"--domain", "flag.test"}); err != nil {
		t.Fatal(err)
	}
	if err := client.FlagsFromEnvironment(flags, lookup); err != nil || s.check() != nil {
		t.Fatal(err, s.check())
	}
	if s.domain != "flag.test" || s.dataDir != "/srv/data" || !slices.Equal(s.egress.resolve, []string{"a.test=127.0.0.1", "b.test=::1"}) {
		t.Errorf("got %+v", s)
	}
	env["BULKHEAD_START_TIMEOUT"] = "soon"
	if err := client.FlagsFromEnvironment(flags, lookup); err == nil || !strings.Contains(err.Error(), "BULKHEAD_START_TIMEOUT") {
		t.Errorf("a bad variable gave %v", err)
	}
}

func run(t *testing.T, args ...string) (string, error) {
	var out bytes.Buffer
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetOut(&out)
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func TestBadFlagsAreNamed(t *testing.T) {
	for flag, value := range inorder.Map(map[string]string{
		"--listen": "8080", "--domain": "https://mcp.test", "--driver": "docker", "--egress-resolve": "a.test", "--egress-allow-private": "10.0.0", "--egress-ca": "flags.go", "--egress-connections": "0",
		"--sandbox-memory-mb": "-1", "--build-timeout": "0s",
		"--tls-cert": "alone.pem", "--acme-dns": "cloudflare", "--trusted-proxy": "proxy", "--redirect-listen": ":80", "--disk-budget-mb": "-1",
		"--log-format": "xml", "--log-level": "loud", "--otlp-endpoint": "collector:4318", "--trace-sample": "NaN",
	}) {
		if _, err := run(t, "serve", "--data-dir", t.TempDir(), flag, value); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s %s gave %v", flag, value, err)
		}
	}
}

// A test binary has none of Bulkhead's parts beside it.
func TestDoctorNamesEachMissingThingAndItsFix(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	out, err := run(t, "doctor", "--data-dir", t.TempDir())
	out = strings.Join(strings.Fields(out), " ")
	for _, want := range []string{"MISSING gVisor", "Fix: run `make setup`", "MISSING guest agent", "MISSING mkfs.erofs", "apt-get install erofs-utils", "MISSING mmdebstrap", "ok cgroups", "ok PostgreSQL"} {
		if err == nil || !strings.Contains(out, want) {
			t.Errorf("no %q in %q, which ended with %v", want, out, err)
		}
	}
}

func TestTheFirstAccountLinkIsOnTheMainHost(t *testing.T) {
	for _, c := range []struct {
		settings
		ip, want string
	}{
		{settings{domain: "bulkhead.localhost"}, "127.0.0.1", "http://127.0.0.1:80"},
		{settings{domain: "bulkhead.localhost"}, "0.0.0.0", "http://127.0.0.1:80"},
		{settings{domain: "mcp.test"}, "::", "http://mcp.test:80"},
		{settings{domain: "mcp.test", https: true}, "127.0.0.1", "https://mcp.test"},
	} {
		if got := c.dashboardURL(&net.TCPAddr{IP: net.ParseIP(c.ip), Port: 80}); got != c.want {
			t.Errorf("%s on %s gave %s", c.domain, c.ip, got)
		}
	}
}
