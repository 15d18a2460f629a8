package tenants

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

const (
	recordUsesEvery = 10 * time.Second
	// SweepEvery is how often Sweep must run.
	SweepEvery   = time.Minute
	writeTimeout = 10 * time.Second
)

// Grant is what a valid token proves. All users of a key share one Grant, and
// must not change it.
type Grant struct {
	Tenant Tenant
	Key    Key
	// Token and Parent, the key's own Grant, are nil when the key itself was sent.
	Token  *Token
	Parent *Grant

	keyHash [sha256.Size]byte
	done    chan struct{}
	expiry  *time.Timer
	// usedAt is the latest use in Unix microseconds, and savedAt the latest stored.
	usedAt  atomic.Int64
	savedAt int64
}

// Done is closed when the key is revoked, or it or the token expires.
func (g *Grant) Done() <-chan struct{} { return g.done }

// MayUse reports whether the key may call the named server of its tenant.
func (g *Grant) MayUse(server string) bool {
	return g.Key.hasServer(server) && (g.Token == nil || g.Token.Scope.hasServer(server))
}

// Covers reports whether its lists have a tool, a prompt or a resource, which is
// given as its server names it. ReadOnly is the caller's to apply.
func (g *Grant) Covers(kind Kind, server, name string) bool {
	return g.Key.has(kind, server, name) && (g.Token == nil || g.Token.Scope.has(kind, server, name))
}

// ReadOnly reports whether it may call only tools that are confirmed read-only.
func (g *Grant) ReadOnly() bool { return g.Key.ReadOnly || g.Token != nil && g.Token.Scope.ReadOnly }

// Partial reports whether it may use only some of what its servers offer.
func (g *Grant) Partial() bool { return g.Key.Partial() || g.Token != nil && g.Token.Scope.Partial() }

func errBadToken() error {
	return fault.New(fault.Unauthenticated, "invalid_key", "This API key is not valid. It may be mistyped or revoked.")
}

// Authenticate returns the Grant of a token, or an Unauthenticated fault. Only
// a key's first use reads the database, and only valid keys are remembered.
func (s *Store) Authenticate(ctx context.Context, token string) (*Grant, error) {
	if token == "" {
		return nil, fault.New(fault.Unauthenticated, "missing_key", "Send an API key in the header `Authorization: Bearer bh_…`.")
	}
	if len(token) != tokenLength || !strings.HasPrefix(token, tokenPrefix) {
		return nil, errBadToken()
	}
	return s.grantOf(ctx, sha256.Sum256([]byte(token)))
}

func (s *Store) grantOf(ctx context.Context, hash [sha256.Size]byte) (*Grant, error) {
	for {
		s.mu.RLock()
		grant, revocations := s.grants[hash], s.revocations
		s.mu.RUnlock()
		if grant != nil {
			now := time.Now()
			if grant.Key.Expired(now) {
				// The timer is late: the host slept, or its clock was set.
				s.endGrant(grant.Tenant.ID, grant.Key.ID)
				return nil, errExpired(grant.Key)
			}
			grant.usedAt.Store(now.UnixMicro())
			return grant, nil
		}
		if err := s.loadGrant(ctx, hash, revocations); err != nil {
			return nil, err
		}
	}
}

func errExpired(key Key) error {
	return fault.New(fault.Unauthenticated, "key_expired", "This API key expired at %s. Create a new one.", key.ExpiresAt.UTC().Format(time.RFC3339))
}

// loadGrant remembers the key, unless a revocation may have overtaken the read.
func (s *Store) loadGrant(ctx context.Context, hash [sha256.Size]byte, revocations uint64) error {
	var row keyRow
	err := unrevokedKeys(s.db.WithContext(ctx)).Where("token_hash = ?", hash[:]).Take(&row).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return errBadToken()
	}
	if err != nil {
		return fmt.Errorf("look up a key: %w", err)
	}
	if !s.shard.Has(row.TenantID) {
		return ErrElsewhere
	}
	if row.Expired(time.Now()) {
		return errExpired(row.Key)
	}
	tenant, err := s.TenantByID(ctx, row.TenantID)
	if err != nil {
		return err
	}
	if tenant.SuspendedAt != nil {
		return ErrSuspended
	}
	if row.AccountID != nil {
		if paused, err := isPaused(s.db.WithContext(ctx), row.ID); err != nil || paused {
			return cmp.Or(err, errPaused())
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.revocations != revocations || s.grants[hash] != nil {
		return nil
	}
	grant := &Grant{Tenant: tenant, Key: row.Key, keyHash: hash, done: make(chan struct{})}
	if row.ExpiresAt != nil {
		grant.expiry = time.AfterFunc(time.Until(*row.ExpiresAt), func() { s.endGrant(tenant.ID, row.ID) })
	}
	s.grants[hash] = grant
	return nil
}

// endGrant ends those of all the tenant's keys if keyID is "".
func (s *Store) endGrant(tenantID, keyID string) { s.endGrants([]Key{{TenantID: tenantID, ID: keyID}}) }

func (s *Store) endGrants(keys []Key) {
	if len(keys) == 0 {
		return
	}
	ending := map[[2]string]bool{}
	var tenantIDs []string
	defer func() { s.tellOthers(tenantIDs) }()
	for _, key := range keys {
		tenantIDs = append(tenantIDs, key.TenantID)
		ending[[2]string{key.TenantID, key.ID}] = true
		s.recheckLinks(key.TenantID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revocations++
	for hash, grant := range s.grants {
		if !ending[[2]string{grant.Tenant.ID, grant.Key.ID}] && !ending[[2]string{grant.Tenant.ID, ""}] {
			continue
		}
		if grant.expiry != nil {
			grant.expiry.Stop()
		}
		close(grant.done)
		delete(s.grants, hash)
		s.ended = append(s.ended, grant)
	}
}

// withLastUse adds a use that has not reached the database yet.
func (s *Store) withLastUse(row keyRow) Key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if grant := s.grants[[sha256.Size]byte(row.TokenHash)]; grant != nil {
		if at := grant.usedAt.Load(); at != 0 {
			row.LastUsedAt = new(time.UnixMicro(at).UTC())
		}
	}
	return row.Key
}

// Sweep ends the access that lapses with no change to tell of it, such as a role that came from a
// group. It is for the front alone, whose sessions would outlive a key that another process revoked.
func (s *Store) Sweep(ctx context.Context) error {
	return errors.Join(s.endLostAccess(ctx), s.revokeAbandoned(ctx, time.Now()), s.deleteLinks(ctx, "expires_at <= now()"))
}

// saveUses writes every new use in one statement. Two must not run at once.
func (s *Store) saveUses(ctx context.Context) error {
	s.mu.Lock()
	grants := s.ended
	s.ended = nil
	for _, grant := range s.grants {
		grants = append(grants, grant)
	}
	s.mu.Unlock()

	uses := map[string]time.Time{}
	for _, grant := range grants {
		if at := grant.usedAt.Load(); at > grant.savedAt {
			uses[grant.Key.ID] = time.UnixMicro(at)
		}
	}
	if len(uses) == 0 {
		return nil
	}
	batch, err := json.Marshal(uses)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	err = s.db.WithContext(ctx).Exec(`UPDATE api_keys SET last_used_at = greatest(last_used_at, used.value::timestamptz)
		FROM json_each_text(?::json) AS used WHERE id = used.key::uuid`, string(batch)).Error
	if err != nil {
		return err
	}
	for _, grant := range grants {
		if at, ok := uses[grant.Key.ID]; ok {
			grant.savedAt = at.UnixMicro()
		}
	}
	return nil
}
