package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"bulkhead/internal/inorder"
	"bulkhead/web/api"
)

// SpecChecker passes requests on to Bulkhead, and fails its test on one under /api/ that the OpenAPI file does not describe.
type SpecChecker struct {
	*http.ServeMux
	used sync.Map
}

type parameter struct {
	Ref      string `json:"$ref"`
	Name, In string
	Required bool
}

type operation struct {
	ID          string `json:"operationId"`
	Parameters  []parameter
	RequestBody struct {
		Required bool
		Content  map[string]struct{ Schema *jsonschema.Schema }
	}
}

type components struct {
	Schemas    map[string]*jsonschema.Schema
	Parameters map[string]parameter
}

// NewSpecChecker returns one for the Bulkhead at a URL.
func NewSpecChecker(t testing.TB, target string) *SpecChecker {
	var spec struct {
		Paths      map[string]map[string]json.RawMessage
		Components components
	}
	Must(t, json.Unmarshal(bytes.ReplaceAll(api.OpenAPI, []byte("#/components/schemas/"), []byte("#/$defs/")), &spec))
	address, err := url.Parse(target)
	Must(t, err)
	proxy := &httputil.ReverseProxy{
		FlushInterval: -1,
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(address); r.Out.Host = r.In.Host },
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	c := &SpecChecker{ServeMux: http.NewServeMux()}
	c.Handle("/", proxy)
	c.HandleFunc("/api/", func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the OpenAPI file has no %s %s", r.Method, r.URL.Path)
		http.NotFound(w, r)
	})
	var resolving sync.Mutex
	for path, item := range inorder.Map(spec.Paths) {
		for method, described := range inorder.Map(item) {
			var op operation
			if method == "parameters" || strings.Contains(path, "/operator/") {
				continue
			}
			Must(t, json.Unmarshal(described, &op))
			c.HandleFunc(strings.ToUpper(method)+" "+path, func(w http.ResponseWriter, r *http.Request) {
				resolving.Lock()
				err := op.check(r, spec.Components)
				if resolving.Unlock(); err != nil {
					t.Errorf("%s %s: %v", r.Method, r.URL, err)
				}
				c.used.Store(op.ID, true)
				proxy.ServeHTTP(w, r)
			})
		}
	}
	return c
}

func (op operation) check(r *http.Request, shared components) (err error) {
	query := r.URL.Query()
	for _, p := range op.Parameters {
		if p.Ref != "" {
			p = shared.Parameters[strings.TrimPrefix(p.Ref, "#/components/parameters/")]
		}
		if p.In == "query" && p.Required && !query.Has(p.Name) {
			err = errors.Join(err, fmt.Errorf("it lacks %s", p.Name))
		}
		for name := range query {
			if own, _, _ := strings.Cut(name, "["); p.In == "query" && own == p.Name {
				delete(query, name)
			}
		}
	}
	if len(query) > 0 {
		err = errors.Join(err, fmt.Errorf("it takes no %v", query))
	}
	mediaType := r.Header.Get("Content-Type")
	content, described := op.RequestBody.Content[mediaType]
	switch {
	case r.ContentLength == 0 && !op.RequestBody.Required:
		return err
	case !described:
		return errors.Join(err, fmt.Errorf("it takes no body of the type %q", mediaType))
	case !strings.HasSuffix(mediaType, "json"):
		return err
	}
	body, unread := io.ReadAll(r.Body)
	r.Body, content.Schema.Defs = io.NopCloser(bytes.NewReader(body)), shared.Schemas
	var value any
	resolved, unresolved := content.Schema.Resolve(nil)
	if err := errors.Join(err, unread, unresolved, json.Unmarshal(body, &value)); err != nil {
		return err
	}
	return resolved.Validate(value)
}

// Unused returns those of some operations' IDs that no request was for.
func (c *SpecChecker) Unused(ids []string) []string {
	return slices.DeleteFunc(ids, func(id string) bool {
		_, used := c.used.Load(id)
		return used
	})
}
