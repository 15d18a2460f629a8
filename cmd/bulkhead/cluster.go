package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"bulkhead/cluster"
	"bulkhead/gateway/preview"
	"bulkhead/gateway/transport"
	"bulkhead/internal/certs"
	"bulkhead/internal/fault"
	"bulkhead/internal/postgres"
	"bulkhead/internal/seal"
	"bulkhead/runtime/bucket"
	"bulkhead/servers/archive"
	"bulkhead/servers/install"
	"bulkhead/tenants"
)

// sharedConnections is the most that a cluster's front has to the database beside those of its shards.
const sharedConnections = 4

// clusterFront is what a front has only in a cluster.
type clusterFront struct {
	*front
	key       seal.Key
	mutual    certs.Mutual
	bucket    *bucket.Bucket
	db        *postgres.DB
	directory tenants.Directory
	finder    *cluster.Finder
}

// serveInCluster is serve for a front with no serve above it.
func (p *front) serveInCluster(ctx context.Context) (err error) {
	c := &clusterFront{front: p}
	p.replaced, p.openFile, p.hostFiles = true, os.Open, noHostFiles{}
	if err := c.open(ctx); err != nil {
		return err
	}
	secure, err := p.openListener(ctx)
	if err != nil {
		return err
	}
	listener, err := secure()
	if err != nil {
		return err
	}
	peerListener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.peering.listen)
	if err != nil {
		return fmt.Errorf("--peer-listen: %w", err)
	}
	p.stop.Do(func() { _ = peerListener.Close() })
	joined, err := cluster.Join(ctx, cluster.Config{
		DB: c.db, Key: c.key, DataDir: p.dataDir, Name: p.peering.name, Release: version, Address: peerListener.Addr().String(), TLS: c.mutual.Client(certs.FrontName),
		Open: c.openShard, TenantOf: c.tenantOf, Log: p.log,
	})
	if err != nil {
		return err
	}
	p.stop.Push(joined.Close)
	return c.serveHTTP(ctx, joined, listener, tls.NewListener(peerListener, c.mutual.Server()))
}

func (c *clusterFront) serveHTTP(ctx context.Context, joined *cluster.Front, listener, peerListener net.Listener) error {
	p := c.front
	own, err := withMetrics(c.probes(joined), p.metrics, p.dataDir, p.peering.metricsToken)
	if err != nil {
		return err
	}
	p.server = newServer(p.withEdge(c.answeringItself(own, joined)), p.log)
	var clients cluster.Connections
	p.server.ConnState = clients.Track
	peers := newServer(joined.Peers(), p.log)
	failed := make(chan error, 2)
	go func() { failed <- p.server.Serve(listener) }()
	go func() { failed <- peers.Serve(peerListener) }()
	p.sayListening(listener)
	select {
	case err = <-failed:
	case <-ctx.Done():
		p.say("Stopping.")
	}
	patience, cancel := context.WithTimeout(context.Background(), p.drainTimeout)
	defer cancel()
	joined.Leave(patience)
	// The calls that it has passed on are still waited for. Streams are cut, and their clients connect again.
	joined.CutStreams()
	clients.AwaitDisuse(patience)
	var closing sync.WaitGroup
	for _, server := range []*http.Server{p.server, peers} {
		closing.Go(func() { _ = server.Shutdown(patience) })
	}
	closing.Wait()
	return err
}

func (c *clusterFront) open(ctx context.Context) (err error) {
	if c.mutual, err = c.peering.load(certs.FrontName, c.log); err != nil {
		return err
	}
	if c.tls.dns != "" {
		return errors.New("a cluster's fronts get no certificate by ACME: end TLS at the Ingress and pass --https, or pass --tls-cert")
	}
	c.key, err = c.storage.key()
	if err := errors.Join(err, c.peering.check()); err != nil {
		return err
	}
	if c.bucket, err = c.openBucket(ctx); err != nil {
		return err
	}
	migrated, err := openDatabase(ctx, c.storage, c.log)
	if err != nil {
		return err
	}
	c.db, err = migrated.Another(ctx, func(pool *pgxpool.Config) { pool.MaxConns = sharedConnections })
	if err := errors.Join(err, migrated.Close()); err != nil {
		return err
	}
	c.stop.Push(c.db.Close)
	c.directory.DB = c.db.Gorm
	if c.finder, err = cluster.Find(ctx, c.peering.workers, c.log); err != nil {
		return err
	}
	c.stop.Do(c.finder.Close)
	return nil
}

// answeringItself keeps the probes and the metrics of this front from being passed on. Kubernetes asks for
// them by the pod's address, so only a server's host and a preview's don't have them.
func (c *clusterFront) answeringItself(own, rest http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		if (first == "healthz" || first == "readyz" || first == "metrics") && !strings.Contains(strings.ToLower(r.Host), "."+c.domain) {
			own.ServeHTTP(w, r)
		} else {
			rest.ServeHTTP(w, r)
		}
	})
}

func (c *clusterFront) probes(joined *cluster.Front) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := joined.Ready(); err != nil && r.URL.Path == "/readyz" {
			fault.Write(w, err)
			return
		}
		status := map[string]string{"status": "ok"}
		for shard := range c.serving.Range {
			status["driver"] = shard.(*services).runtime.Info().Driver.Name
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(status) // The caller may have left.
	})
}

// lookupPatience makes a request fail soon while the database hangs.
const lookupPatience = 5 * time.Second

// tenantOf goes by what the tenant's own front will: a page's path, or else the request's credential.
func (c *clusterFront) tenantOf(r *http.Request) (string, error) {
	ctx, cancel := context.WithTimeout(r.Context(), lookupPatience)
	defer cancel()
	_, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if to, isPreview := preview.Locate(c.domain, r); isPreview {
		if preview.MayBeSigned(r) {
			if tenantID, err := c.directory.OfPreview(ctx, to.Sandbox); tenantID != "" || err != nil {
				return tenantID, err
			}
		}
		return c.directory.OfBearer(ctx, strings.TrimSpace(bearer))
	}
	for _, prefix := range []string{"/t/", "/connect/", "/operator/tenants/", "/api/v1/operator/tenants/"} {
		if rest, found := strings.CutPrefix(r.URL.Path, prefix); found {
			slug, _, _ := strings.Cut(rest, "/")
			return c.directory.OfSlug(ctx, slug)
		}
	}
	switch first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/"); {
	case first == "api" && tenants.IsOperatorToken(strings.TrimSpace(bearer)):
		return c.directory.OfSlug(ctx, r.Header.Get(tenants.Header))
	case first == "mcp" || first == "sse" || first == "api":
		return c.directory.OfBearer(ctx, strings.TrimSpace(bearer))
	case strings.HasPrefix(r.URL.Path, "/oauth/authorize"):
		_, to, _ := transport.LocateOne(c.domain, r.URL.Query()["resource"])
		return c.directory.OfSlug(ctx, to.Tenant)
	}
	return "", nil
}

// noHostFiles is a cluster's, which has no one host.
type noHostFiles struct{}

func (noHostFiles) Exists(context.Context, string, string) bool { return false }

func (noHostFiles) Copy(_ context.Context, _ io.Writer, _, name, _ string, _ archive.Limits) error {
	return install.Failf("A cluster has no host folders, so %s can't be copied. Upload its files as an archive.", name)
}
