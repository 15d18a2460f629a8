// Package client holds the commands that talk to a running Bulkhead over HTTP, from
// any machine and without root.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/tenants"
)

const (
	// maxReplyBytes holds the largest server, with its files and its tools.
	maxReplyBytes = 256 << 20
	defaultURL    = "http://127.0.0.1:8080"
	pollEvery     = 300 * time.Millisecond
)

// API is the REST API, as a command's flags name it.
type API struct {
	url, key, tenant string
	asJSON           bool
}

// NewAPI gives a command, and those under it, the flags that name an API.
func NewAPI(cmd *cobra.Command) *API {
	a, flags := &API{}, cmd.PersistentFlags()
	flags.StringVar(&a.url, "url", "", "the dashboard's address (default: that of the last login, or with a key "+defaultURL+")")
	flags.StringVar(&a.key, "api-key", "", "in place of a login, an admin key or an operator key, or for call any key; BULKHEAD_API_KEY keeps it out of the list of processes")
	flags.StringVar(&a.tenant, "tenant", "", "with an operator key or several logins, the tenant to act in")
	flags.BoolVar(&a.asJSON, "json", false, "print JSON")
	return a
}

// transport resolves the names under .localhost, which many systems don't.
var transport = func() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	dial := t.DialContext
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if host, port, err := net.SplitHostPort(address); err == nil && strings.HasSuffix(host, ".localhost") {
			address = net.JoinHostPort("127.0.0.1", port)
		}
		return dial(ctx, network, address)
	}
	return t
}()

// refusal is a reply that is not a success.
type refusal struct{ fault.Problem }

func (r *refusal) Error() string { return plaintext.Clean(r.Detail) }

func readRefusal(response *http.Response, body []byte) *refusal {
	r := &refusal{}
	if json.Unmarshal(body, &r.Problem) != nil || r.Detail == "" {
		r.Detail = fmt.Sprintf("%s answered %s. Is that Bulkhead's address?", response.Request.URL.Host, response.Status)
	}
	r.Status = response.StatusCode
	return r
}

var errNoKey = errors.New("run bulkhead login, or set BULKHEAD_API_KEY to a key from the dashboard's Keys page")

// credential returns the key, or else the login, and the address that it is for.
func (a *API) credential() (address string, c credential, err error) {
	if a.key != "" {
		return strings.TrimSuffix(cmp.Or(a.url, defaultURL), "/"), credential{key: a.key}, nil
	}
	if c.login, err = findLogin(a.url, a.tenant); err != nil {
		return "", c, err
	}
	return c.login.URL, c, nil
}

// credential is a key or a login.
type credential struct {
	key   string
	login *login
}

// credentialAt returns the key if there is one, and otherwise the login for an MCP URL.
func credentialAt(address, key string) (c credential, err error) {
	if c.key = key; key == "" {
		c.login, err = loginAt(address)
	}
	return c, err
}

func (c credential) authorize(request *http.Request) (err error) {
	if c.login != nil && originOf(request.URL.String()) != c.login.URL {
		return fmt.Errorf("the login is for %s, and is not sent to %s", c.login.URL, request.URL.Host)
	} else if c.login != nil {
		c.key, err = c.login.bearer(request.Context())
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(c.key))
	return err
}

func (a *API) callerTenant(ctx context.Context) (string, error) {
	var caller struct {
		Tenant string `json:"tenant"`
	}
	err := a.Do(ctx, http.MethodGet, "/caller", nil, &caller)
	return caller.Tenant, err
}

// Do makes a request under /api/v1. A body of bytes is sent as it is, and any other
// as JSON. The reply is decoded into out, unless that is nil or takes bytes.
func (a *API) Do(ctx context.Context, method, path string, body, out any) (err error) {
	address, credential, err := a.credential()
	if err != nil {
		return err
	}
	data, raw := body.([]byte)
	if body != nil && !raw {
		if data, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, address+"/api/v1"+path, bytes.NewReader(data))
	if err != nil {
		return fmt.Errorf("--url is not an address such as https://mcp.example.com: %w", err)
	}
	request.Header.Set("Content-Type", "application/json")
	if err := credential.authorize(request); err != nil {
		return err
	}
	if a.tenant != "" {
		request.Header.Set(tenants.Header, a.tenant)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("reach Bulkhead at %s, which --url or BULKHEAD_URL changes: %w", address, err)
	}
	defer func() { _ = response.Body.Close() }() // It is only read.
	switch data, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes)); {
	case err != nil:
		return err
	case response.StatusCode == http.StatusUnauthorized && credential.login != nil:
		return fmt.Errorf("the login was refused, so run bulkhead login %s: %w", address, readRefusal(response, data))
	case response.StatusCode >= http.StatusMultipleChoices:
		return readRefusal(response, data)
	case out == nil:
		return nil
	}
	if asItIs, ok := out.(*[]byte); ok {
		*asItIs = data
		return nil
	}
	return json.Unmarshal(data, out)
}

// all returns every page of a list.
func all[T any](ctx context.Context, a *API, path string) ([]T, error) {
	items := []T{}
	for query := ""; ; {
		var page struct {
			Items []T    `json:"items"`
			Next  string `json:"next_cursor"`
		}
		if err := a.Do(ctx, http.MethodGet, path+query, nil, &page); err != nil {
			return nil, err
		}
		if items = append(items, page.Items...); page.Next == "" {
			return items, nil
		}
		query = "?cursor=" + url.QueryEscape(page.Next)
	}
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pollEvery):
		return nil
	}
}
