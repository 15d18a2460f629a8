package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/natefinch/atomic"
	"golang.org/x/oauth2"

	"bulkhead/internal/plaintext"
	"bulkhead/tenants"
)

const tokenTimeout = 30 * time.Second

// login is what bulkhead login keeps, in a file for each Bulkhead and tenant. Its tokens are sent
// only to its URL. It is safe for concurrent use, by several processes too.
type login struct {
	URL    string    `json:"url"`
	Tenant string    `json:"tenant"`
	Made   time.Time `json:"made"`

	mu    sync.Mutex
	Token *oauth2.Token `json:"token"`
}

// ownFolder returns a path among this program's settings.
func ownFolder(name string) (string, error) {
	if runtime.GOOS == "linux" { // XDG_CONFIG_HOME doesn't count, since clients start bulkhead connect without it.
		home, err := os.UserHomeDir()
		return filepath.Join(home, ".config", "bulkhead", name), err
	}
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "bulkhead", name), err
}

// originOf returns an address's scheme and host, in one spelling, or "" if it has none.
func originOf(address string) string {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return ""
	}
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), map[string]string{"http": ":80", "https": ":443"}[u.Scheme])
}

func (l *login) path() (string, error) {
	dir, err := ownFolder("logins")
	return filepath.Join(dir, fmt.Sprintf("%.8x.json", sha256.Sum256([]byte(l.URL+" "+l.Tenant)))), err
}

func readLogin(path string) (*login, error) {
	data, err := os.ReadFile(path)
	l := &login{}
	if err == nil && (json.Unmarshal(data, l) != nil || l.Token == nil) {
		err = fmt.Errorf("%s is damaged: delete it, and run bulkhead login", path)
	}
	return l, err
}

// findLogin returns the newest login for an address and a tenant. Either may be "", for any.
func findLogin(address, tenant string) (found *login, damaged error) {
	dir, err := ownFolder("logins")
	if err != nil {
		return nil, errNoKey
	}
	files, _ := os.ReadDir(dir) // It is missing until the first login.
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".json" {
			continue
		}
		switch l, err := readLogin(filepath.Join(dir, file.Name())); {
		case err != nil:
			damaged = err
		case address != "" && originOf(address) != l.URL, cmp.Or(tenant, l.Tenant) != l.Tenant:
		case found == nil || l.Made.After(found.Made):
			found = l
		}
	}
	if found == nil {
		return nil, cmp.Or(damaged, errNoKey)
	}
	return found, nil
}

// loginAt is findLogin for an MCP URL of the form /mcp/TENANT.
func loginAt(address string) (*login, error) {
	_, path, _ := strings.Cut(address, "/mcp/")
	tenant, _, _ := strings.Cut(path, "/")
	return findLogin(address, tenant)
}

func (l *login) save() error {
	path, err := l.path()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	return atomic.WriteFile(path, bytes.NewReader(encode(l))) // A new file is its owner's alone.
}

func (l *login) oauth(ctx context.Context) (context.Context, *oauth2.Config) {
	client := &http.Client{Transport: transport, Timeout: tokenTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return context.WithValue(ctx, oauth2.HTTPClient, client), &oauth2.Config{
		ClientID: tenants.LoginClientID,
		Endpoint: oauth2.Endpoint{AuthURL: l.URL + "/oauth/authorize", TokenURL: l.URL + "/oauth/token", AuthStyle: oauth2.AuthStyleInParams},
	}
}

// bearer returns an access token that has not expired.
func (l *login) bearer(ctx context.Context) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	path, err := l.path()
	if err != nil {
		return "", err
	}
	// Another process may have refreshed it, or the person may have signed in again.
	stored, err := readLogin(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("this computer was signed out: run bulkhead login %s", l.URL)
	} else if err != nil {
		return "", err
	}
	if l.Token, l.Made = stored.Token, stored.Made; l.Token.Valid() {
		return l.Token.AccessToken, nil
	}
	// A refresh that is cut short would leave a token that has been replaced.
	ctx, config := l.oauth(context.WithoutCancel(ctx))
	token, err := config.TokenSource(ctx, l.Token).Token()
	if err != nil {
		return "", l.explain(err)
	}
	l.Token = token
	return token.AccessToken, l.save()
}

func (l *login) explain(err error) error {
	switch refused, ok := errors.AsType[*oauth2.RetrieveError](err); {
	case !ok:
		return fmt.Errorf("reach Bulkhead at %s: %w", l.URL, err)
	case refused.ErrorCode == "invalid_grant":
		return fmt.Errorf("the login has ended, so run bulkhead login %s: %s", l.URL, plaintext.Clean(strings.TrimSuffix(refused.ErrorDescription, " Connect again.")))
	default:
		return fmt.Errorf("%s gave no token: %s", l.URL, plaintext.Clean(cmp.Or(refused.ErrorDescription, refused.Response.Status)))
	}
}

// revoke ends its connection at Bulkhead.
func (l *login) revoke(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, l.URL+"/oauth/revoke", strings.NewReader(url.Values{"token": {l.Token.RefreshToken}}.Encode()))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		err = readRefusal(response, nil)
	}
	return errors.Join(err, response.Body.Close())
}
