package importer

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"bulkhead/catalog/draft"
	"bulkhead/servers/spec"
)

var (
	webAddress = regexp.MustCompile(`^https?://`)
	withUser   = regexp.MustCompile(`^(https?://)([^/?#]*)@`)
	scheme     = regexp.MustCompile(`^(?i:bearer|basic|token|api-?key) +`)
)

func transportOf(named, address string) string {
	address, _, _ = strings.Cut(address, "?")
	if strings.HasPrefix(strings.ToLower(named), "sse") || named == "" && strings.HasSuffix(strings.TrimSuffix(address, "/"), "/sse") {
		return spec.TransportSSE
	}
	return spec.TransportHTTP
}

func (b *builder) headerLine(line string) {
	if name, value, ok := strings.Cut(line, ":"); ok {
		b.header(strings.TrimSpace(name), strings.TrimSpace(value))
	} else {
		b.warn(`A header that is not written as "Name: value" was left out.`)
	}
}

func (b *builder) header(name, value string) {
	// Bulkhead speaks MCP itself.
	if lower := strings.ToLower(name); lower == "accept" || lower == "content-type" || strings.HasPrefix(lower, "mcp-") {
		return
	}
	prefix := scheme.FindString(value)
	if value = value[len(prefix):]; IsCredential(name, value) {
		b.headers[name] = prefix + b.secretWith(name, value)
	} else {
		b.headers[name] = prefix + b.markPlaceholders(value, placeholderSite{name: name})
	}
}

// remote is called after the headers.
func (b *builder) remote(address, transport string) error {
	if parts := withUser.FindStringSubmatch(address); parts != nil {
		login, _ := url.PathUnescape(parts[2])
		b.header("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(cmp.Or(login, parts[2]))))
		address = parts[1] + address[len(parts[0]):]
	}
	address, query, hasQuery := strings.Cut(address, "?")
	switch {
	case loopback.MatchString(address):
		return cannot("Its URL is on your own computer, which Bulkhead can't reach. Add the server's package instead, so that it runs here.")
	case slices.ContainsFunc(strings.Split(address, "/"), looksSecret):
		return cannot("Its URL seems to hold a credential in its path, where a secret can't go. Ask its service for a header or a query parameter, or add it yourself, with the URL as plain text.")
	}
	b.Definition.Transport.Type = transportOf(transport, address)
	if address = b.markPlaceholders(address, placeholderSite{}); slices.ContainsFunc(b.Fields, func(f draft.Field) bool { return f.Secret && strings.Contains(address, draft.Marker(f.Name)) }) {
		return cannot("Its URL needs a credential in its host or its path, where a secret can't go. Ask its service for a header or a query parameter.")
	}
	if hasQuery {
		parameters := strings.Split(query, "&")
		for i, parameter := range parameters {
			name, value, paired := strings.Cut(parameter, "=")
			if plain, _ := url.QueryUnescape(value); IsCredential(name, cmp.Or(plain, value)) {
				parameters[i] = name + "=" + b.secretWith(name, cmp.Or(plain, value))
			} else if paired {
				parameters[i] = name + "=" + b.markPlaceholders(value, placeholderSite{name: name})
			}
		}
		address += "?" + strings.Join(parameters, "&")
	}
	b.Definition.Source = spec.Source{Type: spec.SourceRemote, URL: address, Headers: b.headers}
	switch secrets := slices.ContainsFunc(b.Fields, func(f draft.Field) bool { return f.Secret }); {
	case secrets && strings.HasPrefix(address, "http:"):
		b.warn("Its URL is plain HTTP, over which no secret is sent. Change it to https.")
	case !secrets:
		b.warn("If it signs people in through a browser, that won't work from here. It then needs a token, as a secret in a header.")
	}
	return nil
}
