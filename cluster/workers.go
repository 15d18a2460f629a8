package cluster

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/periodic"
)

const (
	findEvery    = 2 * time.Second
	findPatience = 3 * time.Second
)

// Finder keeps the addresses of a cluster's workers. On Kubernetes one name has them all: that of their
// headless Service. While DNS is away it keeps those that it knew.
//
// DNS is used, and not the Kubernetes API, because it needs no rights there and works without Kubernetes.
type Finder struct {
	tasks periodic.Tasks

	mu     sync.Mutex
	byName map[string][]string
}

// Find takes each name as HOST:PORT. It returns once DNS has answered for all, since a front that took a
// shard over without its workers would give up their sandboxes.
func Find(ctx context.Context, names []string, log *slog.Logger) (*Finder, error) {
	f, answered := &Finder{byName: map[string][]string{}}, make(chan struct{})
	markAnswered := sync.OnceFunc(func() { close(answered) })
	f.tasks.Every(findEvery, func(ctx context.Context) (err error) {
		for _, name := range names {
			err = errors.Join(err, f.lookUp(ctx, name))
		}
		if err == nil {
			markAnswered()
		}
		return err
	}, periodic.Log(log, "The workers' addresses can't be looked up"))
	select {
	case <-answered:
		return f, nil
	case <-ctx.Done():
		f.Close()
		return nil, context.Cause(ctx)
	}
}

func (f *Finder) lookUp(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, findPatience)
	defer cancel()
	host, port, err := net.SplitHostPort(name)
	if err != nil {
		return err
	}
	addresses, err := net.DefaultResolver.LookupHost(ctx, host)
	if failure, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || !failure.IsNotFound) {
		return err
	}
	for i, address := range addresses {
		addresses[i] = net.JoinHostPort(address, port)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.byName[name] = addresses
	return nil
}

// Addresses answers from memory.
func (f *Finder) Addresses() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(f.byName))...)
}

// Close stops looking.
func (f *Finder) Close() { f.tasks.Stop() }
