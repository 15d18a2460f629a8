package tenants

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	lru "github.com/hashicorp/golang-lru/v2"

	"bulkhead/internal/fault"
)

const (
	maxDocumentBytes = 64 << 10
	maxDocumentsKept = 256
	// A document is kept for its Cache-Control's max-age, within these bounds.
	minDocumentLife, maxDocumentLife = 5 * time.Minute, 24 * time.Hour

	// PrivateKeyJWT is how a client that publishes keys proves itself (RFC 7523).
	PrivateKeyJWT = "private_key_jwt"
)

// Clients finds OAuth clients by their IDs, and authenticates those that have keys. It is safe for concurrent use.
type Clients struct {
	issuer    *Issuer
	fetcher   *http.Client
	documents *lru.Cache[string, fetched[clientDocument]]
	keySets   *lru.Cache[string, fetched[[]jose.JSONWebKey]]
}

// NewClients reads metadata documents with fetcher, which must refuse private addresses and
// redirects. With a nil one, it knows only registered clients.
func NewClients(issuer *Issuer, fetcher *http.Client) *Clients {
	c := &Clients{issuer: issuer, fetcher: fetcher}
	c.documents, _ = lru.New[string, fetched[clientDocument]](maxDocumentsKept) // The size is positive.
	c.keySets, _ = lru.New[string, fetched[[]jose.JSONWebKey]](maxDocumentsKept)
	return c
}

// ReadsDocuments reports whether a client's ID may be the URL of its metadata.
func (c *Clients) ReadsDocuments() bool { return c.fetcher != nil }

type fetched[T any] struct {
	value     T
	at, until time.Time
}

type clientDocument struct {
	Client
	Method  string   `json:"token_endpoint_auth_method"`
	Methods []string `json:"token_endpoint_auth_methods_supported"`
	KeysURL string   `json:"jwks_uri"`
	Keys    keySet   `json:"jwks"`
}

func errClient(format string, args ...any) *fault.Error {
	return fault.New(fault.Malformed, "invalid_client", format, args...)
}

// Find returns the client that an ID names: a registered one, or the one whose metadata document is at that URL.
func (c *Clients) Find(ctx context.Context, id string) (Client, error) {
	if id == LoginClientID {
		return loginClient(), nil
	}
	if client, ok := c.issuer.registered(id); ok {
		return client, nil
	}
	document, err := c.document(ctx, id)
	return document.Client, err
}

// document keeps none that is in error, as the specification asks.
func (c *Clients) document(ctx context.Context, id string) (document clientDocument, _ error) {
	u, err := url.Parse(id)
	if err != nil || u.Scheme != "https" || len(u.Path) < 2 || len(id) > maxClientIDBytes || checkRedirectURI(id) != nil ||
		slices.ContainsFunc(strings.Split(u.Path, "/"), func(segment string) bool { return segment == "." || segment == ".." }) {
		return document, errClient("This client is not known here. Remove the server from the client, and add it again.")
	}
	if !c.ReadsDocuments() {
		return document, errClient("This Bulkhead reads no client's metadata document. Remove the server from the client and add it again, so that the client registers itself.")
	}
	now := c.issuer.now()
	if kept, _ := c.documents.Get(id); now.Before(kept.until) {
		return kept.value, nil
	}
	life, err := c.fetch(ctx, id, &document)
	methods := append([]string{cmp.Or(document.Method, "none")}, document.Methods...)
	document.Host, document.MustSign = u.Host, !slices.Contains(methods, "none")
	switch {
	case err != nil:
		// The cause could tell a stranger about the host's network.
		return document, errClient("The client's metadata document at %.200s could not be read. It must be public JSON of up to %d KiB, with no redirect. "+
			"On a host with no internet, the operator can set --oauth-client-documents=off.", id, maxDocumentBytes>>10).Because(err)
	case document.ID != id:
		return document, errClient("The client's metadata document names another client_id than its own address.")
	case document.MustSign && !slices.Contains(methods, PrivateKeyJWT):
		return document, errClient(`The client's metadata document must have the token_endpoint_auth_method "none" or %q.`, PrivateKeyJWT)
	case document.MustSign && len(document.Keys.usable()) == 0 && !strings.HasPrefix(document.KeysURL, "https://"):
		return document, errClient("The client's metadata document asks for %s, and has neither an https jwks_uri nor a public key in jwks.", PrivateKeyJWT)
	}
	if err := document.tidy(); err != nil {
		return document, err
	}
	c.documents.Add(id, fetched[clientDocument]{document, now, now.Add(life)})
	return document, nil
}

var maxAge = regexp.MustCompile(`(?i)(?:^|[ ,])max-age="?(\d{1,9})`)

// fetch also returns how long the answer may be kept.
func (c *Clients) fetch(ctx context.Context, address string, target any) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := c.fetcher.Do(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }() // It was only read.
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("status %d", response.StatusCode)
	}
	seconds := 0
	if age := maxAge.FindStringSubmatch(response.Header.Get("Cache-Control")); age != nil {
		seconds, _ = strconv.Atoi(age[1]) // The pattern admits only digits.
	}
	return min(max(time.Duration(seconds)*time.Second, minDocumentLife), maxDocumentLife), json.NewDecoder(io.LimitReader(response.Body, maxDocumentBytes)).Decode(target)
}
