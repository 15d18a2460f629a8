package tenants

import (
	"bytes"
	"net/url"
	"testing"
	"time"

	"bulkhead/e2e/idp"
	"bulkhead/internal/postgres/pgtest"
)

func TestGroupsAreAskedAboutUnprompted(t *testing.T) {
	db, ctx, provider := pgtest.New(t), t.Context(), idp.Start(t)
	store := NewStore(db.Gorm, nil)
	defer store.Close()
	accounts, err := NewAccounts(db.Gorm, t.TempDir())
	must(t, err)
	owner, err := accounts.Create(ctx, "a@example.com", "a long enough password")
	must(t, err)
	acme, err := accounts.CreateTenant(ctx, owner.ID, "acme", "")
	must(t, err)
	teams, sso := NewTeams(store, accounts), &SSO{Issuer: provider.URL, ClientID: idp.ClientID, ClientSecret: idp.ClientSecret, GroupsClaim: "groups", Client: provider.Client()}
	must(t, teams.SetGroupRole(ctx, acme.ID, owner.ID, "eng", RoleMember))

	provider.SignInAs(idp.Claims{"sub": "1", "email": "staff@example.com", "groups": []string{"eng"}}, nil)
	address, cookie, err := accounts.StartSSO(ctx, sso, Trip{Callback: "http://127.0.0.1/back"})
	must(t, err)
	there, _ := url.Parse(address)
	back, _ := url.Parse(provider.Authorize(there.Query()))
	_, identity, err := accounts.FinishSSO(ctx, sso, cookie, back.Query())
	must(t, err)
	staff, err := teams.Admit(ctx, identity, "", false)
	must(t, err)
	_, token, err := store.CreateKey(ctx, acme.ID, KeySpec{Name: "mine", Person: &staff})
	must(t, err)
	grant, err := store.Authenticate(ctx, token)
	must(t, err)
	var stored struct{ Tokens []byte }
	must(t, db.Gorm.Raw("SELECT sso_tokens AS tokens FROM accounts WHERE id = ?", staff.ID).Scan(&stored).Error)
	if len(stored.Tokens) == 0 || bytes.Contains(stored.Tokens, []byte(identity.tokens.RefreshToken)) {
		t.Errorf("the provider's tokens are stored as %q", stored.Tokens)
	}

	halfAnHourPasses := func() {
		must(t, db.Gorm.Exec("UPDATE accounts SET sso_until = sso_until - interval '30 minutes', sso_asked_at = sso_asked_at - interval '30 minutes'").Error)
	}
	for range 3 {
		halfAnHourPasses()
		must(t, (&groupChecker{Teams: teams, sso: sso}).askAboutAll(ctx))
		must(t, store.endLostAccess(ctx))
	}
	select {
	case <-grant.Done():
		t.Fatal("the key of someone who is still in the group was ended")
	default:
	}
	provider.SignInAs(idp.Claims{"sub": "1"}, nil)
	halfAnHourPasses()
	teams.WatchGroups(sso)
	must(t, store.ConfirmGroups(ctx))
	select {
	case <-grant.Done():
	case <-time.After(time.Minute):
		t.Fatal("a key's sessions outlived its person's group")
	}
	if _, err := store.Authenticate(ctx, token); err == nil {
		t.Error("a key outlived its person's group")
	}
}
