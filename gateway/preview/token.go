package preview

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/keyfile"
)

// How long a signed URL lasts.
const (
	DefaultLifetime = time.Hour
	MaxLifetime     = 7 * 24 * time.Hour
)

// TokenParameter is where a signed URL has its token.
const TokenParameter = "bulkhead_token"

// Target is one port of one sandbox.
type Target struct {
	Sandbox string
	Port    uint16
}

// Label is the first part of its host name.
func (t Target) Label() string { return fmt.Sprintf("%d-%s", t.Port, t.Sandbox) }

// Signer makes and checks the tokens of signed URLs. Each names a stored link, which can be revoked.
type Signer struct{ key []byte }

// KeyFile is in the data folder.
const KeyFile = "preview.key"

// NewSigner returns a signer with the key in dataDir, which it creates on first use.
func NewSigner(dataDir string) (*Signer, error) {
	key, err := keyfile.ReadOrCreate(filepath.Join(dataDir, KeyFile))
	if err != nil {
		return nil, fmt.Errorf("load the key that signs preview URLs: %w", err)
	}
	return &Signer{key}, nil
}

func (s *Signer) mac(parts ...string) string {
	mac := hmac.New(sha256.New, s.key)
	_, _ = fmt.Fprintf(mac, "%q", parts)
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18])
}

// Sign returns a token that opens one target until a time, for as long as its link works.
func (s *Signer) Sign(linkID string, to Target, until time.Time) string {
	expiry := strconv.FormatInt(until.Unix(), 10)
	return linkID + "." + expiry + "." + s.mac("url", linkID, expiry, to.Label())
}

func (s *Signer) check(token string, to Target) (linkID string, until time.Time, err error) {
	linkID, rest, _ := strings.Cut(token, ".")
	expiry, _, _ := strings.Cut(rest, ".")
	seconds, _ := strconv.ParseInt(expiry, 10, 64) // Anything else fails the comparison.
	if until = time.Unix(seconds, 0); !hmac.Equal([]byte(token), []byte(s.Sign(linkID, to, until))) {
		return "", until, fault.New(fault.Unauthenticated, "invalid_token", "This link is not for this sandbox and port, or was cut short.")
	}
	if !until.After(time.Now()) {
		return "", until, fault.New(fault.Unauthenticated, "token_expired", "This link expired at %s. Ask for a new one.", until.UTC().Format(time.RFC3339))
	}
	return linkID, until, nil
}
