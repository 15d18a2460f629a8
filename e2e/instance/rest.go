package instance

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
	"bulkhead/servers"
	"bulkhead/servers/build"
	"bulkhead/servers/spec"
)

// Tenant is a tenant as one of its keys sees it.
type Tenant struct {
	// URL is the instance's.
	URL, Slug, Key string
}

// Server is a server as the REST API describes it.
type Server struct {
	servers.Server
	MCPURL string `json:"mcp_url"`
}

// Refusal is a REST reply that is not a success.
type Refusal struct{ fault.Problem }

func (r *Refusal) Error() string { return fmt.Sprintf("%d %s: %s", r.Status, r.Code, r.Detail) }

// MCPURL is the path form of a server's address.
func (t *Tenant) MCPURL(server string) string { return t.URL + "/mcp/" + t.Slug + "/" + server }

// Do makes a request under /api/v1. A string body is sent as it is, and any other
// as JSON. The reply is decoded into out, if that is not nil. An error reply is a
// *Refusal.
func (t *Tenant) Do(ctx context.Context, method, path string, body, out any) error {
	var data []byte
	if text, ok := body.(string); ok {
		data = []byte(text)
	} else if body != nil {
		var err error
		if data, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, t.URL+"/api/v1"+path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := HTTPClient(t.Key).Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }() // It is read to its end.
	if data, err = io.ReadAll(response.Body); err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		refusal := &Refusal{fault.Problem{Status: response.StatusCode, Detail: string(data)}}
		_ = json.Unmarshal(data, &refusal.Problem) // Otherwise the body is the detail.
		return refusal
	}
	if out == nil {
		return nil
	}
	return json.Unmarshal(data, out)
}

// Built waits until a server is no longer building.
func (t *Tenant) Built(ctx context.Context, name string) (server Server, err error) {
	err = Until(ctx, func() (bool, error) {
		server = Server{}
		err := t.Do(ctx, http.MethodGet, "/servers/"+name, nil, &server)
		return server.Status != spec.Building, err
	})
	return server, err
}

// Pool returns the state of a server's pool.
func (t *Tenant) Pool(ctx context.Context, server string) (servers.PoolStatus, error) {
	var pools struct{ Items []servers.PoolStatus }
	if err := t.Do(ctx, http.MethodGet, "/pools", nil, &pools); err != nil {
		return servers.PoolStatus{}, err
	}
	for _, pool := range pools.Items {
		if pool.Server == server {
			return pool, nil
		}
	}
	return servers.PoolStatus{}, fmt.Errorf("server %s has no pool", server)
}

// Until polls done, for state that REST has no event for.
func Until(ctx context.Context, done func() (bool, error)) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Logs is a server's build log and its newest sandboxes.
type Logs struct {
	Build     build.LogChunk
	Sandboxes []sandboxes.Record
}

// Logs returns a server's logs.
func (t *Tenant) Logs(ctx context.Context, server string) (logs Logs, err error) {
	err = t.Do(ctx, http.MethodGet, "/servers/"+server+"/logs", nil, &logs)
	return logs, err
}

// Spares waits until a server's pool has exactly n spares, beside those that demand has added, and is starting none.
func (t *Tenant) Spares(ctx context.Context, server string, n int) (pool servers.PoolStatus, err error) {
	err = Until(ctx, func() (bool, error) {
		pool, err = t.Pool(ctx, server)
		return pool.Spare == n+pool.Extra && pool.Starting == 0, err
	})
	return pool, err
}
