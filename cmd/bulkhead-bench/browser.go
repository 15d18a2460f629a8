package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"

	"bulkhead/e2e/instance"
)

// browser is signed in to the dashboard at url.
type browser struct {
	url    string
	client *http.Client
}

// becomeOperator creates the first account, with the link that Bulkhead printed.
func becomeOperator(ctx context.Context, address, link string) (browser, error) {
	p := browser{address, instance.HTTPClient("")}
	p.client.Jar, _ = cookiejar.New(nil) // Only options can be wrong.
	_, token, _ := strings.Cut(link, "token=")
	return p, p.visit(ctx, http.MethodPost, "/setup", url.Values{"token": {token}, "email": {"operator@example.com"}, "password": {rand.Text()}})
}

func (p browser) visit(ctx context.Context, method, path string, form url.Values) error {
	return p.send(ctx, method, path, "application/x-www-form-urlencoded", strings.NewReader(form.Encode()))
}

func (p browser) send(ctx context.Context, method, path, contentType string, body io.Reader) error {
	request, err := http.NewRequestWithContext(ctx, method, p.url+path, body)
	if err != nil {
		return err
	}
	request.Header = http.Header{"Origin": {p.url}, "Content-Type": {contentType}}
	response, err := p.client.Do(request)
	if err != nil {
		return err
	}
	page, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK || !strings.Contains(string(page), "Sign out") {
		err = fmt.Errorf("%s answered %s, and no page of the dashboard", path, response.Status)
	}
	return errors.Join(err, response.Body.Close())
}
