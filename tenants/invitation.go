package tenants

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

// InvitationLifetime is how long an invitation's link works.
const InvitationLifetime = 7 * 24 * time.Hour

// Invitation offers a role to whoever has its link and an account with its address.
type Invitation struct {
	ID         string
	TenantID   string
	TenantSlug string
	TenantName string
	Email      string
	Role       MemberRole
	Inviter    string
	ExpiresAt  time.Time
	// HasAccount says that an account with its address exists.
	HasAccount bool
	// Lapsed says that its link no longer works, because its sender could no longer send it.
	Lapsed bool
}

// newLinkToken returns the secret of a link, and the hash that is stored.
func newLinkToken() (token string, hash []byte) {
	token = rand.Text()
	return token, hashOf(token)
}

func hashOf(token string) []byte {
	hash := sha256.Sum256([]byte(token))
	return hash[:]
}

// senderMay holds for an invitation i whose sender has, among roles, one that could send it.
func senderMay(roles string) string {
	return "EXISTS (SELECT FROM " + roles + " r WHERE r.tenant_id = i.tenant_id AND r.account_id = i.invited_by AND (r.role = 'owner' OR r.role = 'admin' AND i.role <> 'owner'))"
}

// lapseInvitations ends for good those whose senders have lost the role to send them, whatever the provider confirms.
func (s *Store) lapseInvitations(ctx context.Context) error {
	return s.db.WithContext(ctx).Exec("UPDATE invitations i SET lapsed = true WHERE NOT lapsed AND NOT " + senderMay("team_roles") + " AND NOT " + senderMay("group_members")).Error
}

func openInvitations(db *gorm.DB, now time.Time) *gorm.DB {
	return db.Table("invitations i").
		Select(`i.id, i.tenant_id, i.email, i.role, i.expires_at, t.slug AS tenant_slug, t.name AS tenant_name, a.email AS inviter,
			EXISTS (SELECT FROM accounts WHERE email = i.email) AS has_account, i.lapsed OR NOT `+senderMay("team_roles")+" AS lapsed").
		Joins("JOIN tenants t ON t.id = i.tenant_id JOIN accounts a ON a.id = i.invited_by").
		Where("i.expires_at > ? AND t.suspended_at IS NULL", now)
}

// deleteInvitations deletes those that meet a condition, unless one offers a role above the actor's.
func deleteInvitations(tx *gorm.DB, actor MemberRole, condition string, values ...any) (deleted int, err error) {
	var roles []MemberRole
	err = tx.Raw("DELETE FROM invitations WHERE "+condition+" RETURNING role", values...).Scan(&roles).Error
	if err == nil && slices.Contains(roles, RoleOwner) && actor != RoleOwner {
		err = fault.New(fault.Forbidden, "role_required", "That person is invited as an owner, so only an owner can withdraw or replace the invitation.")
	}
	return len(roles), err
}

// Invite returns the secret of a new invitation's link, which can't be had again.
// It replaces any earlier one to the same address.
func (t *Teams) Invite(ctx context.Context, tenantID, by, email string, role MemberRole) (token string, err error) {
	email, err = normalEmail(email)
	if err := cmp.Or(err, checkRole(role)); err != nil {
		return "", err
	}
	token, hash := newLinkToken()
	now := t.accounts.now()
	err = t.change(ctx, tenantID, by, RoleTenantAdmin, func(tx *gorm.DB, actor MemberRole) error {
		if err := cmp.Or(actor.Require(role), tx.Exec("DELETE FROM invitations WHERE tenant_id = ? AND expires_at <= ?", tenantID, now).Error); err != nil {
			return err
		}
		if _, err := deleteInvitations(tx, actor, "tenant_id = ? AND email = ?", tenantID, email); err != nil {
			return err
		}
		var team struct{ Size, Same int }
		err := tx.Raw(`SELECT count(*) + (SELECT count(*) FROM invitations WHERE tenant_id = ?) AS size, count(*) FILTER (WHERE a.email = ?) AS same
			FROM memberships m JOIN accounts a ON a.id = m.account_id WHERE m.tenant_id = ?`, tenantID, email, tenantID).Scan(&team).Error
		switch {
		case err != nil:
			return err
		case team.Same > 0:
			return fault.BadField("email", "%s is already in this team.", email)
		case team.Size >= MaxMembers:
			return errTeamFull()
		}
		return tx.Exec("INSERT INTO invitations VALUES (?, ?, ?, ?, ?, ?, ?)", newID(), tenantID, email, role, hash, by, now.Add(InvitationLifetime)).Error
	})
	if err != nil {
		return "", err
	}
	return token, nil
}

// Invitations lists a tenant's unused invitations by address, those that have lapsed too.
func (t *Teams) Invitations(ctx context.Context, tenantID string) (found []Invitation, err error) {
	if err := openInvitations(t.store.db.WithContext(ctx), t.accounts.now()).Where("i.tenant_id = ?", tenantID).Order("i.email").Scan(&found).Error; err != nil {
		return nil, fmt.Errorf("list invitations: %w", err)
	}
	return found, nil
}

func errNoInvitation() error {
	return fault.New(fault.NotFound, "invitation_not_found", "This invitation was used or withdrawn, or has expired. Ask for a new one.")
}

// Withdraw ends one of a tenant's invitations.
func (t *Teams) Withdraw(ctx context.Context, tenantID, by, id string) error {
	if !isID(id) {
		return errNoInvitation()
	}
	return t.change(ctx, tenantID, by, RoleTenantAdmin, func(tx *gorm.DB, actor MemberRole) error {
		if deleted, err := deleteInvitations(tx, actor, "tenant_id = ? AND id = ?", tenantID, id); err != nil || deleted > 0 {
			return err
		}
		return errNoInvitation()
	})
}

// Invitation returns the open invitation that a link names, or a NotFound fault.
func (t *Teams) Invitation(ctx context.Context, token string) (found Invitation, err error) {
	if err := openInvitations(t.store.db.WithContext(ctx), t.accounts.now()).Where("i.token_hash = ?", hashOf(token)).Scan(&found).Error; err != nil {
		return found, fmt.Errorf("read an invitation: %w", err)
	}
	if found.ID == "" {
		return found, errNoInvitation()
	}
	if found.Lapsed {
		return Invitation{}, fault.New(fault.NotFound, "invitation_not_found", "This invitation has lapsed, because its sender can no longer invite. Ask an admin for a new one.")
	}
	return found, nil
}

// Join uses an invitation for the account that has its address.
func (t *Teams) Join(ctx context.Context, invitation Invitation, account Account) error {
	if account.Email != invitation.Email {
		return fault.New(fault.Forbidden, "wrong_account", "This invitation is for %s, and you are signed in as %s.", invitation.Email, account.Email)
	}
	return t.store.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error { return join(tx, invitation, account.ID) })
}

// JoinAsNew uses an invitation for a new account.
func (t *Teams) JoinAsNew(ctx context.Context, invitation Invitation, password string) (Account, error) {
	row, err := t.accounts.newAccount(ctx, invitation.Email, password)
	if err != nil {
		return Account{}, err
	}
	err = t.store.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Table("accounts").Create(&row).Error; errors.Is(err, gorm.ErrDuplicatedKey) {
			return errAccountExists()
		} else if err != nil {
			return err
		}
		return join(tx, invitation, row.ID)
	})
	return row.Account, err
}

func join(tx *gorm.DB, invitation Invitation, accountID string) error {
	if err := cmp.Or(lockTenant(tx, invitation.TenantID), checkRoomForTenant(tx, accountID)); err != nil {
		return err
	}
	if used := tx.Exec("DELETE FROM invitations WHERE id = ?", invitation.ID); used.Error != nil || used.RowsAffected == 0 {
		return cmp.Or(used.Error, errNoInvitation())
	}
	// The operator chose whom to hand this link to.
	err := tx.Exec("UPDATE accounts SET vouched = true WHERE id = ? AND EXISTS (SELECT FROM accounts WHERE email = ? AND operator)", accountID, invitation.Inviter).Error
	return cmp.Or(err, addMember(tx, invitation.TenantID, accountID, invitation.Role))
}

func addMember(tx *gorm.DB, tenantID, accountID string, role MemberRole) error {
	return cmp.Or(
		tx.Exec("DELETE FROM removals WHERE tenant_id = ? AND account_id = ?", tenantID, accountID).Error,
		tx.Exec("INSERT INTO memberships (tenant_id, account_id, role) VALUES (?, ?, ?) ON CONFLICT DO NOTHING", tenantID, accountID, role).Error,
	)
}

func errTeamFull() error {
	return fault.New(fault.Conflict, "too_many_members", "A tenant may have %d members and invitations.", MaxMembers)
}
