package tenants

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

// Limits on tokens.
const (
	MinTokenLifetime     = time.Minute
	MaxTokenLifetime     = time.Hour
	DefaultTokenLifetime = 15 * time.Minute
	// MaxTokenBytes is what proxies commonly allow in a header.
	MaxTokenBytes = 8000
	// maxTokensInUse bounds, for one key, the unexpired tokens that have been used.
	maxTokensInUse = 10_000
	// exchangeAudience keeps a token from passing as a cookie, and the reverse.
	exchangeAudience = "bulkhead-mcp"
)

// Token is a short-lived stand-in for a key. It may do only what both its own
// scope and the key's allow, and never manages the tenant.
type Token struct {
	ID        string
	Scope     Scope
	ExpiresAt time.Time
	// OAuth marks an access token, which is for one address: that of Server, or with "" the tenant's.
	OAuth  bool
	Server string
}

type tokenClaims struct {
	jwt.RegisteredClaims
	Scope  Scope  `json:"limits,omitzero"`
	OAuth  bool   `json:"oauth,omitempty"`
	Server string `json:"server,omitempty"`
}

// Issuer signs tokens, and authenticates them and keys. It stores nothing: a token
// ends with its time or with its key. It is safe for concurrent use.
type Issuer struct {
	store      *Store
	signingKey []byte
	now        func() time.Time

	mu     sync.RWMutex
	grants map[[sha256.Size]byte]*Grant
	inUse  map[string]int // by key ID
}

// NewIssuer returns an issuer for the store's keys. It signs with the key in
// dataDir, which it creates on first use.
func NewIssuer(store *Store, dataDir string) (*Issuer, error) {
	key, err := loadSigningKey(dataDir)
	if err != nil {
		return nil, err
	}
	return &Issuer{store: store, signingKey: key, now: time.Now, grants: map[[sha256.Size]byte]*Grant{}, inUse: map[string]int{}}, nil
}

// Exchange returns a token for part of what a key may do, and its JWT.
func (i *Issuer) Exchange(grant *Grant, scope Scope, lifetime time.Duration) (Token, string, error) {
	if grant.Token != nil {
		return Token{}, "", fault.New(fault.Forbidden, "key_required", "A token can't be exchanged for another, or it would never expire. Send the API key.")
	}
	if lifetime < MinTokenLifetime || lifetime > MaxTokenLifetime {
		return Token{}, "", fault.BadField("ttl_seconds", "A token lasts between %.0f and %.0f seconds.", MinTokenLifetime.Seconds(), MaxTokenLifetime.Seconds())
	}
	if err := scope.check(); err != nil {
		return Token{}, "", err
	}
	for n, server := range scope.Servers {
		if !grant.MayUse(server) {
			return Token{}, "", fault.BadField(fmt.Sprintf("servers.%d", n), "This key may not use a server named %q, so neither may its token.", server)
		}
	}
	token := Token{ID: newID(), Scope: scope.tidy(), ExpiresAt: i.now().Add(lifetime)}
	if grant.Key.Expired(token.ExpiresAt) {
		token.ExpiresAt = *grant.Key.ExpiresAt
	}
	token.ExpiresAt = token.ExpiresAt.UTC().Truncate(time.Second)
	signed, err := i.sign(grant.Key.ID, exchangeAudience, token)
	if len(signed) > MaxTokenBytes {
		return Token{}, "", fault.New(fault.Invalid, "token_too_large", "These lists make a token of %d bytes, and the limit is %d. Use patterns, or a key of its own.", len(signed), MaxTokenBytes)
	}
	return token, signed, err
}

func (i *Issuer) sign(keyID, audience string, token Token) (string, error) {
	return jwt.NewWithClaims(jwt.SigningMethodHS256, tokenClaims{Scope: token.Scope, OAuth: token.OAuth, Server: token.Server, RegisteredClaims: jwt.RegisteredClaims{
		ID: token.ID, Subject: keyID, Audience: jwt.ClaimStrings{audience}, IssuedAt: jwt.NewNumericDate(i.now()), ExpiresAt: jwt.NewNumericDate(token.ExpiresAt),
	}}).SignedString(i.signingKey)
}

// Authenticate returns the Grant of a key or a token, or an Unauthenticated fault.
// Only the first use of either reads the database.
func (i *Issuer) Authenticate(ctx context.Context, bearer string) (*Grant, error) {
	if strings.Count(bearer, ".") != 2 || len(bearer) > MaxTokenBytes {
		return i.store.Authenticate(ctx, bearer)
	}
	hash := sha256.Sum256([]byte(bearer))
	i.mu.RLock()
	grant := i.grants[hash]
	i.mu.RUnlock()
	if grant == nil {
		var err error
		if grant, err = i.admit(ctx, hash, bearer); err != nil {
			return nil, err
		}
	}
	if !grant.Token.ExpiresAt.After(i.now()) {
		return nil, errTokenExpired()
	}
	// Asking for the key notes its use, and finds a revocation at once.
	if _, err := i.store.grantOf(ctx, grant.Parent.keyHash); err != nil {
		return nil, err
	}
	return grant, nil
}

func errTokenExpired() error {
	return fault.New(fault.Unauthenticated, "token_expired", "This token has expired. Get a new one.")
}

// parse returns the claims of an exchanged token or of an access token.
func (i *Issuer) parse(bearer string) (claims tokenClaims, err error) {
	_, err = jwt.ParseWithClaims(bearer, &claims, func(*jwt.Token) (any, error) { return i.signingKey, nil }, jwt.WithStrictDecoding(),
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}), jwt.WithExpirationRequired(), jwt.WithTimeFunc(i.now))
	if errors.Is(err, jwt.ErrTokenExpired) {
		return claims, errTokenExpired()
	}
	if err != nil || !claims.OAuth && !slices.Contains(claims.Audience, exchangeAudience) || !isID(claims.ID) || !isID(claims.Subject) {
		return claims, fault.New(fault.Unauthenticated, "invalid_token", "This token is not one that this Bulkhead issued for MCP.")
	}
	return claims, nil
}

// admit checks a token on its first use, and remembers it until it ends.
func (i *Issuer) admit(ctx context.Context, hash [sha256.Size]byte, bearer string) (*Grant, error) {
	claims, err := i.parse(bearer)
	if err != nil {
		return nil, err
	}
	var row keyRow
	err = unrevokedKeys(i.store.db.WithContext(ctx)).Where("id = ?", claims.Subject).Take(&row).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return nil, errBadToken()
	}
	if err != nil {
		return nil, fmt.Errorf("look up a token's key: %w", err)
	}
	key, err := i.store.grantOf(ctx, [sha256.Size]byte(row.TokenHash))
	if err != nil {
		return nil, err
	}

	i.mu.Lock()
	defer i.mu.Unlock()
	if grant := i.grants[hash]; grant != nil {
		return grant, nil
	}
	if i.inUse[row.ID] >= maxTokensInUse {
		full := fault.New(fault.Throttled, "too_many_tokens", "This token's key has %d other tokens in use, which is its limit. Wait for one to expire.", maxTokensInUse)
		full.RetryAfter = MinTokenLifetime
		return nil, full
	}
	grant := &Grant{
		Tenant: key.Tenant, Key: key.Key, Parent: key, done: make(chan struct{}),
		Token: &Token{ID: claims.ID, Scope: claims.Scope, ExpiresAt: claims.ExpiresAt.Time, OAuth: claims.OAuth, Server: claims.Server},
	}
	i.grants[hash] = grant
	i.inUse[row.ID]++
	go i.watch(hash, grant, time.After(grant.Token.ExpiresAt.Sub(i.now())))
	return grant, nil
}

func (i *Issuer) watch(hash [sha256.Size]byte, grant *Grant, expired <-chan time.Time) {
	key := grant.Parent
	select {
	case <-expired:
	case <-key.Done():
	case <-i.store.closed.Done():
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.grants, hash)
	if i.inUse[key.Key.ID]--; i.inUse[key.Key.ID] == 0 {
		delete(i.inUse, key.Key.ID)
	}
	close(grant.done)
}

// Holder identifies the key or, if there is one, the token. Sessions belong to it.
func (g *Grant) Holder() string { return cmp.Or(g.TokenID(), g.Key.ID) }

// IsFor reports whether it may be sent to a server's address, or with "" to the tenant's.
func (g *Grant) IsFor(server string) bool {
	return g.Token == nil || !g.Token.OAuth || g.Token.Server == server
}

// TokenID is "" for a key, and for an access token, whose sessions outlast it.
func (g *Grant) TokenID() string {
	if g.Token == nil || g.Token.OAuth {
		return ""
	}
	return g.Token.ID
}
