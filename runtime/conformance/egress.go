package conformance

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

func (o *outside) neverAsked(t *testing.T, names ...string) {
	t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.asked) == 0 || slices.ContainsFunc(o.asked, func(what string) bool { return slices.Contains(names, what) }) {
		t.Errorf("the host looked up and dialled %v, which must be some, and none of %v", o.asked, names)
	}
}

// ping sends an echo request, and says whether anything comes back.
const ping = `perl -MSocket -e 'socket(S, AF_INET, SOCK_RAW, 1) or socket(S, AF_INET, SOCK_DGRAM, 1) or do { print "no socket"; exit };
send(S, "\x08\0\xf7\xff\0\0\0\0", 0, sockaddr_in(0, inet_aton("%s"))); vec($in, fileno(S), 1) = 1; print select($in, undef, undef, 1) ? "answered" : "silence"'`

func (s Suite) egress(t *testing.T) {
	// The dialer records this address, and connects to its own echo server in its place.
	const address = "203.0.113.7"
	world := newOutside(t)
	m := s.runtime(t, func(cfg *runtimetest.Config) { cfg.Front.Dialer = world.dialer() })
	box := must(m.Boot(t.Context(), tenant, node.Boot{Limits: runtimetest.Limits, Owner: "server"}, sandbox.Egress{}, nodes.For{}))(t)

	t.Run("a rule applies to a running sandbox", func(t *testing.T) {
		refused(t, box, exchange("db.test", 5432), "Connection reset")
		allowed := time.Now()
		m.Pools.SetEgress(tenant, "server", sandbox.Egress{Allow: []string{"db.test:5432", "*.wild.test:*", address + ":*"}, Block: []string{"bad.wild.test"}})
		for _, host := range []string{"db.test", "a.b.wild.test", address} {
			expect(t, box, exchange(host, 5432), "hello")
		}
		refused(t, box, exchange("bad.wild.test", 5432), "Connection reset")
		if got := box.BlockedSince(allowed); !slices.Equal(got, []string{"bad.wild.test:5432"}) {
			t.Errorf("the blocked hosts are %v", got)
		}
		sh(t, box, "getent hosts data.wild.test")
		world.neverAsked(t, "bad.wild.test", "data.wild.test")
	})

	t.Run("only TCP over IPv4 gets out", func(t *testing.T) {
		for _, host := range []string{"db.test", address} {
			refused(t, box, fmt.Sprintf("exec 3<>/dev/udp/%s/5432 && echo hello >&3 && head -c 1 <&3", host), "Connection refused")
		}
		if output, exit := try(t, box, exchange("2001:db8::1", 5432)); exit.OK() {
			t.Errorf("IPv6 got %q", output)
		}
		for host, want := range inorder.Map(map[string]bool{"127.0.0.1": true, address: false}) {
			var output strings.Builder
			must(box.Exec(t.Context(), sandbox.Process{Root: true, Argv: []string{"sh", "-c", fmt.Sprintf(ping, host)}}, nil, &output, &output))(t)
			// A guest that can't make the socket sends no ICMP either.
			if got := output.String(); got != "no socket" && got != map[bool]string{true: "answered", false: "silence"}[want] {
				t.Errorf("a ping of %s gave %q", host, got)
			}
		}
	})

	t.Run("a connection ends with its rule", func(t *testing.T) {
		output, writer := io.Pipe()
		go func() {
			_, err := box.Exec(t.Context(), sandbox.Process{Argv: []string{"bash", "-c", exchange("db.test", 5432) + " && cat <&3"}}, nil, writer, writer)
			writer.CloseWithError(err)
		}()
		lines := bufio.NewReader(output)
		if got := must(lines.ReadString('\n'))(t); got != "hello\n" {
			t.Fatalf("got %q", got)
		}
		m.Pools.SetEgress(tenant, "server", sandbox.Egress{})
		if rest := must(io.ReadAll(lines))(t); !strings.Contains(string(rest), "Connection reset") {
			t.Errorf("the connection ended with %q", rest)
		}
	})
}
