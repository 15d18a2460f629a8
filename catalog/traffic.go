package catalog

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"bulkhead/internal/netrule"
	"bulkhead/runtime/sandbox"
)

const (
	// maxTraffic is how many allowed targets are kept for a server, and how many
	// refused ones. They are counted apart, so that a scan hides no traffic.
	maxTraffic       = 200
	trafficSaveDelay = 2 * time.Second
)

// Refusal is why a connection was not let through.
type Refusal = sandbox.Refusal

// Traffic is the total of a server's connections to one target that met one fate.
// It is a stored format.
type Traffic struct {
	// Target is Host and Port, as a rule would name them.
	Target  string  `json:"target"`
	Host    string  `json:"host"`
	Port    int     `json:"port"`
	Allowed bool    `json:"allowed"`
	Reason  Refusal `json:"reason,omitempty"`
	Count   int64   `json:"count"`
	// Failed counts the allowed connections that the host didn't take.
	Failed        int64     `json:"failed"`
	BytesSent     int64     `json:"bytes_sent"`
	BytesReceived int64     `json:"bytes_received"`
	FirstAt       time.Time `json:"first_at"`
	LastAt        time.Time `json:"last_at"`
}

// Allowable reports whether a rule for the target would let it through.
func (t Traffic) Allowable() bool {
	_, nameable := netrule.ParseTarget(t.Target)
	return nameable && t.Reason == sandbox.NotAllowed
}

// trafficBook adds up egress events in memory, and stores the totals behind them.
type trafficBook struct {
	mu      sync.Mutex
	servers map[serverKey]*serverTraffic
}

type serverKey struct{ tenantID, serverID string }

type serverTraffic struct {
	// totals are ordered by their last event, oldest first.
	totals  []Traffic
	unsaved bool
}

func (b *trafficBook) open(key serverKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.servers[key] == nil {
		b.servers[key] = &serverTraffic{}
	}
}

func (b *trafficBook) forget(key serverKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.servers, key)
}

func (b *trafficBook) record(event sandbox.EgressEvent) {
	b.mu.Lock()
	defer b.mu.Unlock()
	server := b.servers[serverKey{event.Tenant, event.Owner}]
	if server == nil {
		return
	}
	host, port, _ := net.SplitHostPort(event.Target)
	total := Traffic{Target: event.Target, Host: host, Allowed: event.Refusal == "", Reason: event.Refusal, FirstAt: event.At.UTC()}
	total.Port, _ = strconv.Atoi(port)
	alike, oldest := 0, -1
	for i, old := range slices.Backward(server.totals) {
		if old.Target == total.Target && old.Reason == total.Reason {
			total, alike, oldest = old, maxTraffic, i
			break
		}
		if old.Allowed == total.Allowed {
			alike, oldest = alike+1, i
		}
	}
	if alike >= maxTraffic {
		server.totals = slices.Delete(server.totals, oldest, oldest+1)
	}
	total.Count, total.Failed, total.LastAt = total.Count+event.Connections, total.Failed+event.Failed, event.At.UTC()
	total.BytesSent, total.BytesReceived = total.BytesSent+event.Sent, total.BytesReceived+event.Received
	server.totals, server.unsaved = append(server.totals, total), true
}

// refusedSince returns the first few targets that were refused at t or later.
func (b *trafficBook) refusedSince(key serverKey, t time.Time) (targets []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, total := range cmp.Or(b.servers[key], &serverTraffic{}).totals {
		if !total.Allowed && !total.LastAt.Before(t) && len(targets) < 20 {
			targets = append(targets, total.Target)
		}
	}
	return targets
}

// Traffic returns where a server and its builds tried to go: refusals first, and
// then by first attempt, so that a live page holds still.
func (s *Service) Traffic(tenantID, name string) ([]Traffic, error) {
	route, err := s.Route(tenantID, name)
	if err != nil {
		return nil, err
	}
	var totals []Traffic
	s.traffic.mu.Lock()
	if server := s.traffic.servers[serverKey{tenantID, route.ServerID}]; server != nil {
		totals = slices.Clone(server.totals)
	}
	s.traffic.mu.Unlock()
	order := map[bool]int{true: 1}
	slices.SortFunc(totals, func(a, b Traffic) int {
		return cmp.Or(order[a.Allowed]-order[b.Allowed], a.FirstAt.Compare(b.FirstAt))
	})
	return totals, nil
}

func (s *Service) loadTraffic(ctx context.Context) error {
	var rows []struct {
		TenantID, ServerID string
		Totals             []byte
	}
	if err := s.db.WithContext(ctx).Table("server_traffic").Find(&rows).Error; err != nil {
		return err
	}
	s.traffic.mu.Lock()
	defer s.traffic.mu.Unlock()
	for _, row := range rows {
		server := &serverTraffic{}
		if err := decode(row.Totals, &server.totals); err != nil {
			return fmt.Errorf("server %s: %w", row.ServerID, err)
		}
		s.traffic.servers[serverKey{row.TenantID, row.ServerID}] = server
	}
	return nil
}

// keepTrafficSaved runs until ctx ends, and saves once more then.
func (s *Service) keepTrafficSaved(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(trafficSaveDelay):
		}
		changed := map[serverKey][]Traffic{}
		s.traffic.mu.Lock()
		for key, server := range s.traffic.servers {
			if server.unsaved {
				changed[key], server.unsaved = slices.Clone(server.totals), false
			}
		}
		s.traffic.mu.Unlock()
		saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		for key, totals := range changed {
			err := s.db.WithContext(saving).Exec(`
				INSERT INTO server_traffic (server_id, tenant_id, totals) SELECT id, tenant_id, ? FROM servers WHERE tenant_id = ? AND id = ?
				ON CONFLICT (server_id) DO UPDATE SET totals = excluded.totals`, encode(totals), key.tenantID, key.serverID).Error
			if err != nil {
				s.config.Log.Warn("A server's traffic was not stored", "server", key.serverID, "error", err)
			}
		}
		cancel()
	}
}
