package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"bulkhead/internal/netguard"
	"bulkhead/runtime/sandbox"
)

// resolved is where the rig's resolver says that every name is. Nothing dials it.
const resolved = "198.51.99.1"

// rig is a pass without a namespace. Whatever it dials is host, on loopback.
type rig struct {
	*Pass
	t     *testing.T
	front *net.TCPListener

	mu      sync.Mutex
	lookups []string
	events  []sandbox.EgressEvent
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen(t *testing.T) *net.TCPListener {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// greeter speaks first, and then echoes.
func greeter(t *testing.T) net.Addr {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.WriteString(conn, "220")
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr()
}

func newRig(t *testing.T, host net.Addr, rules sandbox.Egress, change ...func(*Config)) *rig {
	r := &rig{t: t, front: listen(t)}
	cfg := Config{
		Limits: Limits{DefaultConnections, DefaultBytesPerSecond},
		Report: func(event sandbox.EgressEvent) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.events = append(r.events, event)
		},
		Dialer: &netguard.Dialer{
			Lookup: func(_ context.Context, name string) ([]netip.Addr, error) {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.lookups = append(r.lookups, name)
				return []netip.Addr{netip.MustParseAddr(resolved)}, nil
			},
			Connect: func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", host.String())
			},
		},
	}
	for _, edit := range change {
		edit(&cfg)
	}
	r.Pass = newPass(cfg)
	r.Set(rules)
	t.Cleanup(r.Close)
	return r
}

// dial connects as a guest would to host, which is a name or an address.
func (r *rig) dial(host string, port uint16) net.Conn {
	address, err := netip.ParseAddr(host)
	if err != nil {
		address = r.resolve(host)
	}
	conn := must(new(net.Dialer).DialContext(r.t.Context(), "tcp", r.front.Addr().String()))
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if f := r.open(must(r.front.AcceptTCP()), netip.AddrPortFrom(address, port)); f != nil {
		go f.serve()
	}
	return conn
}

func (r *rig) greeted(conn net.Conn) net.Conn {
	r.t.Helper()
	if _, err := io.ReadFull(conn, make([]byte, len("220"))); err != nil {
		r.t.Fatalf("no greeting: %v", err)
	}
	return conn
}

func (r *rig) wantReset(conn net.Conn, target string, why sandbox.Refusal) {
	r.t.Helper()
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		r.t.Errorf("%s ended with %v, want a reset", target, err)
	}
	r.wantRefusal(target, why)
}

func (r *rig) wantRefusal(target string, why sandbox.Refusal) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.events, func(e sandbox.EgressEvent) bool { return e.Target == target && e.Refusal == why }) {
		r.t.Errorf("no %s for %s among %+v", why, target, r.events)
	}
}

func TestOnlyWhatIsAllowedIsResolvedAndReached(t *testing.T) {
	r := newRig(t, greeter(t), sandbox.Egress{Allow: []string{"mail.test:25", "*.wild.test:25"}, Block: []string{"bad.wild.test"}})
	conn := r.greeted(r.dial("mail.test", 25))
	must(io.WriteString(conn, "no newline"))
	must(io.ReadFull(conn, make([]byte, len("no newline"))))
	must(io.WriteString(conn, "end"))
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil || string(must(io.ReadAll(conn))) != "end" {
		t.Error("a half-closed connection lost its answer")
	}
	r.resolve("unused.wild.test")
	r.wantReset(r.dial("mail.test", 26), "mail.test:26", sandbox.NotAllowed)
	r.wantReset(r.dial("other.test", 25), "other.test:25", sandbox.NotAllowed)
	r.wantReset(r.dial("bad.wild.test", 25), "bad.wild.test:25", sandbox.BlockListed)
	r.wantReset(r.dial(resolved, 25), resolved+":25", sandbox.NotAllowed)
	r.wantReset(r.dial("other.test", 25), "other.test:25", sandbox.NotAllowed)
	if !slices.Equal(r.lookups, []string{"mail.test"}) {
		t.Errorf("looked up %v", r.lookups)
	}
}

func TestAnotherNameOnAnAllowedConnection(t *testing.T) {
	r := newRig(t, greeter(t), sandbox.Egress{Registries: []string{"registry.test:443"}, Allow: []string{"*:80"}, Block: []string{"bad.test"}})
	if err := tls.Client(r.greeted(r.dial("registry.test", 443)), &tls.Config{ServerName: "evil.test"}).HandshakeContext(t.Context()); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the handshake ended with %v", err)
	}
	r.wantRefusal("evil.test:443", sandbox.NameMismatch)

	conn := r.greeted(r.dial(resolved, 80))
	const request = "GET / HTTP/1.1\r\nHost: Fine.test:80\r\n\r\n"
	must(io.WriteString(conn, request))
	must(io.ReadFull(conn, make([]byte, len(request))))
	must(io.WriteString(conn, "GET / HTTP/1.1\r\nHost: bad.test\r\n\r\n"))
	r.wantReset(conn, "bad.test:80", sandbox.BlockListed)
}

func TestTheOpenInternetIsOnlyPublic(t *testing.T) {
	r := newRig(t, greeter(t), sandbox.Egress{Allow: []string{"*:80"}})
	r.greeted(r.dial("any.test", 80))
	r.wantReset(r.dial("10.0.0.1", 80), "10.0.0.1:80", sandbox.PrivateAddress)
	r.wantReset(r.dial("169.254.169.254", 80), "169.254.169.254:80", sandbox.ReservedAddress)
}

func TestANewRuleCutsOnlyWhatItForbids(t *testing.T) {
	allow := []string{"a.test:1", "b.test:2", "c.test:3"}
	r := newRig(t, greeter(t), sandbox.Egress{Allow: allow})
	a, b, c := r.greeted(r.dial("a.test", 1)), r.greeted(r.dial("b.test", 2)), r.greeted(r.dial("c.test", 3))
	r.Set(sandbox.Egress{Allow: allow[1:], Block: []string{"198.51.99.0/24:2"}})
	r.wantReset(a, "a.test:1", sandbox.NotAllowed)
	r.wantReset(b, "b.test:2", sandbox.BlockListed)
	r.wantReset(r.dial("b.test", 2), "b.test:2", sandbox.BlockListed)
	must(io.WriteString(c, "abc"))
	r.greeted(c)
}

func TestLimits(t *testing.T) {
	const rate, size = 256 << 10, 128 << 10
	r := newRig(t, greeter(t), sandbox.Egress{Allow: []string{"a.test:1"}}, func(cfg *Config) { cfg.Limits = Limits{2, rate} })
	start, conn := time.Now(), r.greeted(r.dial("a.test", 1))
	r.greeted(r.dial("a.test", 1))
	r.wantReset(r.dial("a.test", 1), "a.test:1", sandbox.TooManyConnections)
	go func() { _, _ = conn.Write(make([]byte, size)) }()
	must(io.ReadFull(conn, make([]byte, size)))
	// A slow machine only makes this longer. A quarter of a second's worth goes at once.
	if took := time.Since(start); took < 700*time.Millisecond {
		t.Errorf("a second's worth of bytes took %v", took)
	}
}

// faulty is a host's connection with a bug that one message sets off.
type faulty struct{ net.Conn }

func (f faulty) Write(p []byte) (int, error) {
	if string(p) == "\x00to the host" {
		panic("a bug")
	}
	return f.Conn.Write(p)
}

func (f faulty) Read(p []byte) (int, error) {
	n, err := f.Conn.Read(p)
	if string(p[:n]) == "\x00from the host" {
		panic("a bug")
	}
	return n, err
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	r := newRig(t, greeter(t), sandbox.Egress{Allow: []string{"mail.test:25"}}, func(cfg *Config) {
		connect := cfg.Dialer.Connect
		cfg.Limits.Connections, cfg.Dialer.Connect = 4, func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			conn, err := connect(ctx, to)
			return faulty{conn}, err
		}
	})
	bystander := r.greeted(r.dial("mail.test", 25))
	for _, message := range []string{"\x00to the host", "\x00from the host"} {
		conn := r.greeted(r.dial("mail.test", 25))
		must(io.WriteString(conn, message))
		if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%q ended with %v, want a reset", message, err)
		}
	}
	must(io.WriteString(bystander, "\x0020"))
	r.greeted(bystander)
}
