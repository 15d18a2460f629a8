package instance

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"bulkhead/internal/periodic"
)

// Dial connects to one place, whatever address it is asked for.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// Balancer is a TCP load balancer on loopback. It gives each connection to the next backend that is
// ready, or else to any, and resets those of a backend that has stopped answering.
type Balancer struct {
	URL string

	listener net.Listener
	checks   periodic.Tasks

	mu       sync.Mutex
	backends []*backend
	next     int
}

type backend struct {
	dial Dial
	// life ends when it fails two checks in a row.
	life     context.Context
	die      context.CancelFunc
	failures int
	ready    bool
}

// Balance starts one.
func Balance(ctx context.Context, backends ...Dial) (*Balancer, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	b := &Balancer{URL: "http://" + listener.Addr().String(), listener: listener}
	for _, dial := range backends {
		to := &backend{dial: dial}
		to.life, to.die = context.WithCancel(context.Background())
		b.backends = append(b.backends, to)
		b.checks.Every(250*time.Millisecond, func(ctx context.Context) error { b.check(ctx, to); return nil }, nil)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go b.serve(client)
		}
	}()
	return b, nil
}

func (b *Balancer) check(ctx context.Context, to *backend) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, b.URL+"/readyz", nil)
	response, err := (&http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DialContext: to.dial, DisableKeepAlives: true}}).Do(request)
	b.mu.Lock()
	defer b.mu.Unlock()
	if to.ready = err == nil && response.StatusCode == http.StatusOK; err != nil {
		// One that refuses new connections may still be finishing its old ones.
		if failure, ok := err.(net.Error); ok && failure.Timeout() { //nolint:errorlint // Do returns a *url.Error.
			if to.failures++; to.failures > 1 {
				to.die()
			}
		}
		return
	}
	_ = response.Body.Close()
	if to.failures = 0; to.life.Err() != nil {
		to.life, to.die = context.WithCancel(context.Background())
	}
}

func (b *Balancer) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	b.mu.Lock()
	b.next++
	var ready, rest []backend
	for i := range b.backends {
		if to := *b.backends[(b.next+i)%len(b.backends)]; to.ready {
			ready = append(ready, to)
		} else {
			rest = append(rest, to)
		}
	}
	b.mu.Unlock()
	for _, to := range append(ready, rest...) {
		ctx, cancel := context.WithTimeout(to.life, 2*time.Second)
		server, err := to.dial(ctx, "tcp", "")
		if cancel(); err == nil {
			join(to.life, client, server)
			return
		}
	}
}

func join(life context.Context, client, server net.Conn) {
	end := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(life, end)()
	defer end()
	go func() {
		_, _ = io.Copy(server, client)
		end()
	}()
	_, _ = io.Copy(client, server)
}

// Close ends all its connections.
func (b *Balancer) Close() {
	_ = b.listener.Close()
	b.checks.Stop()
	for _, to := range b.backends {
		to.die()
	}
}
