package tenants

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

// These are conditions on a row of api_keys.
const (
	// personHasNoRole holds for a personal key whose person may not use one now.
	personHasNoRole = `account_id IS NOT NULL AND NOT EXISTS
		(SELECT FROM team_roles r WHERE r.tenant_id = api_keys.tenant_id AND r.account_id = api_keys.account_id AND r.role <> 'viewer')`
	// personHasNoGroup holds unless the provider could still confirm a group that gives such a role.
	personHasNoGroup = `NOT EXISTS
		(SELECT FROM group_members g WHERE g.tenant_id = api_keys.tenant_id AND g.account_id = api_keys.account_id AND g.role <> 'viewer')`
)

// endLostAccess ends what people had by a role that they have lost. The keys of someone
// whose groups are only unconfirmed stop too, but are not revoked, so that an outage at
// the identity provider destroys nothing.
func (s *Store) endLostAccess(ctx context.Context) error {
	if err := s.revokeWhere(ctx, personHasNoRole+" AND "+personHasNoGroup); err != nil {
		return err
	}
	var paused []Key
	if err := unrevokedKeys(s.db.WithContext(ctx)).Select("tenant_id", "id").Where(personHasNoRole).Scan(&paused).Error; err != nil {
		return fmt.Errorf("find the keys of people with no role: %w", err)
	}
	s.endGrants(paused)
	return errors.Join(s.lapseInvitations(ctx), s.deleteLinks(ctx, "account_id IS NOT NULL AND NOT "+signerIsAdmin), s.deleteCredentials(ctx, "holder LIKE 'person:%' AND NOT "+holderStays))
}

// holderStays holds for a row of credentials whose person has a role that allows a key, or could have once their groups are confirmed.
const holderStays = `EXISTS (SELECT FROM (SELECT tenant_id, account_id, role FROM team_roles UNION ALL SELECT tenant_id, account_id, role FROM group_members) r
	WHERE r.tenant_id = credentials.tenant_id AND 'person:' || r.account_id = credentials.holder AND r.role <> 'viewer')`

// deleteCredentials deletes people's own values of secrets, and tells those who hold anything else of people's.
func (s *Store) deleteCredentials(ctx context.Context, condition string, values ...any) error {
	var tenantIDs []string
	err := s.db.WithContext(ctx).Raw("WITH gone AS (DELETE FROM credentials WHERE "+condition+" RETURNING tenant_id) SELECT DISTINCT tenant_id FROM gone", values...).Scan(&tenantIDs).Error
	if err != nil {
		return fmt.Errorf("delete people's credentials: %w", err)
	}
	s.tellOthers(tenantIDs)
	return s.tellOfDepartures(ctx)
}

// OnDeparture adds a function that is called when people may have lost access, and ends what they had.
func (s *Store) OnDeparture(recheck func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onDeparture = append(s.onDeparture, recheck)
}

func (s *Store) tellOfDepartures(ctx context.Context) (err error) {
	s.mu.RLock()
	listeners := s.onDeparture
	s.mu.RUnlock()
	for _, recheck := range listeners {
		err = errors.Join(err, recheck(ctx))
	}
	return err
}

// Departed returns those of some people who may no longer call a tenant's servers, whatever the provider confirms.
func (s *Store) Departed(ctx context.Context, tenantID string, accountIDs []string) (gone []string, err error) {
	err = s.db.WithContext(ctx).Raw(`SELECT unnest(string_to_array(?, ',')) EXCEPT SELECT account_id::text FROM team_roles WHERE tenant_id = ? AND role <> 'viewer'
		EXCEPT SELECT account_id::text FROM group_members WHERE tenant_id = ? AND role <> 'viewer'`, strings.Join(accountIDs, ","), tenantID, tenantID).Scan(&gone).Error
	return gone, err
}

// isPaused reports whether a key is personal, and its person has no role that allows one.
func isPaused(db *gorm.DB, keyID string) (paused bool, err error) {
	err = db.Raw("SELECT EXISTS (SELECT FROM api_keys WHERE id = ? AND "+personHasNoRole+")", keyID).Scan(&paused).Error
	return paused, err
}

func errPaused() error {
	return fault.New(fault.Unauthenticated, "groups_unconfirmed",
		"The identity provider has not confirmed the groups of this key's owner. The key works again once they sign in to the dashboard with single sign-on.")
}

func (s *Store) revokeWhere(ctx context.Context, condition string, values ...any) error {
	var revoked []Key
	err := s.db.WithContext(ctx).Raw("UPDATE api_keys SET revoked_at = now() WHERE revoked_at IS NULL AND "+condition+" RETURNING tenant_id, id", values...).Scan(&revoked).Error
	if err != nil {
		return fmt.Errorf("revoke keys: %w", err)
	}
	s.endGrants(revoked)
	return nil
}
