package install

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/html"

	"bulkhead/internal/netguard"
)

const (
	// pageLimit bounds a registry's page about one package.
	pageLimit   = 128 << 20
	dialTimeout = 30 * time.Second
)

var errNotListed = errors.New("the registry has no such package")

// indexClient reads the operator's registries from the host, to learn whether a
// package exists and which hosts its files are served from.
type indexClient struct{ transport *http.Transport }

func newIndexClient(bundle []byte, dialer *netguard.Dialer) *indexClient {
	// It dials as the egress proxy will for the build, so both reach the same hosts.
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		host, port, err := net.SplitHostPort(address)
		number, notPort := strconv.ParseUint(port, 10, 16)
		if err := errors.Join(err, notPort); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return dialer.DialTrusted(ctx, host, uint16(number))
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true, TLSHandshakeTimeout: dialTimeout, ResponseHeaderTimeout: 4 * dialTimeout}
	if roots := x509.NewCertPool(); roots.AppendCertsFromPEM(bundle) {
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return &indexClient{transport}
}

// hostSet holds host:port pairs.
type hostSet map[string]bool

func (h hostSet) add(address *url.URL) {
	if port, web := map[string]string{"http": "80", "https": "443"}[address.Scheme]; web && address.Hostname() != "" {
		h[net.JoinHostPort(strings.ToLower(address.Hostname()), cmp.Or(address.Port(), port))] = true
	}
}

func (h hostSet) list() []string { return slices.Sorted(maps.Keys(h)) }

// page fetches a registry's page, and adds every host on the way to hosts.
func (c *indexClient) page(ctx context.Context, address, accept string, hosts hostSet) (body []byte, final *url.URL, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, nil, err
	}
	request.Header.Set("Accept", accept)
	host := request.URL.Host
	response, err := (&http.Client{Transport: c.transport}).Do(request)
	if err != nil {
		return nil, nil, Failf("The registry at %s can't be reached: %v.", host, cmp.Or(errors.Unwrap(err), err))
	}
	defer func() { _ = response.Body.Close() }() // Everything wanted has been read by then.
	for hop := response; hop != nil; hop = hop.Request.Response {
		hosts.add(hop.Request.URL)
	}
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusNotFound, http.StatusGone:
		return nil, nil, errNotListed
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, nil, Failf("The registry at %s refused the request with status %d. For a private package, name its registry and a secret in build.registries.", host, response.StatusCode)
	default:
		return nil, nil, Failf("The registry at %s answered with status %d. Rebuild to try again.", host, response.StatusCode)
	}
	if body, err = io.ReadAll(io.LimitReader(response.Body, pageLimit+1)); err != nil || len(body) > pageLimit {
		return nil, nil, Failf("The answer of the registry at %s was cut off or is larger than %d MiB.", host, pageLimit>>20)
	}
	return body, response.Request.URL, nil
}

// addDownloads adds the hosts of a page's links. Where the registry serves files
// itself, it may pass downloads on to a storage service: one is tried, to see.
func (c *indexClient) addDownloads(ctx context.Context, page *url.URL, links []string, hosts hostSet) {
	var own *url.URL
	for _, link := range links {
		if address, err := page.Parse(link); err == nil {
			hosts.add(address)
			if address.Host == page.Host && address.Scheme == page.Scheme {
				own = address
			}
		}
	}
	if own == nil {
		return
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, own.String(), nil)
	if err != nil {
		return
	}
	// If this fails, so will the install, with a better message.
	if response, err := c.transport.RoundTrip(request); err == nil {
		_ = response.Body.Close()
		if storage, err := response.Location(); err == nil {
			hosts.add(storage)
		}
	}
}

// npmVersions returns the versions of an npm package, and adds its hosts.
func (c *indexClient) npmVersions(ctx context.Context, registry *url.URL, name string, hosts hostSet) ([]string, error) {
	body, page, err := c.page(ctx, registry.String()+strings.Replace(name, "/", "%2f", 1), "application/vnd.npm.install-v1+json, application/json;q=0.8", hosts)
	if err != nil {
		return nil, err
	}
	var document struct {
		Versions map[string]struct {
			Dist struct{ Tarball string }
		}
	}
	if json.Unmarshal(body, &document) != nil {
		return nil, Failf("The answer of %s about %s is not an npm registry's.", registry.Host, name)
	}
	if len(document.Versions) == 0 {
		return nil, errNotListed
	}
	versions := slices.Sorted(maps.Keys(document.Versions))
	var links []string
	for _, version := range versions {
		links = append(links, document.Versions[version].Dist.Tarball)
	}
	c.addDownloads(ctx, page, links, hosts)
	return versions, nil
}

// pypiProject adds the hosts of a project's page in a simple index (PEP 503).
func (c *indexClient) pypiProject(ctx context.Context, index *url.URL, name string, hosts hostSet) error {
	body, page, err := c.page(ctx, index.String()+name+"/", "text/html", hosts)
	if err != nil {
		return err
	}
	var links []string
	tokens := html.NewTokenizer(bytes.NewReader(body))
	for tokens.Next() != html.ErrorToken {
		if token := tokens.Token(); token.Type == html.StartTagToken && token.Data == "a" {
			for _, attribute := range token.Attr {
				if attribute.Key == "href" {
					links = append(links, attribute.Val)
				}
			}
		}
	}
	if len(links) == 0 {
		return errNotListed
	}
	c.addDownloads(ctx, page, links, hosts)
	return nil
}
