package tenants

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
	"bulkhead/internal/keyfile"
	"bulkhead/internal/postgres/pgtest"
)

const password = "café au lait, no sugar"

var home = netip.MustParseAddr("192.0.2.1")

func newAccounts(t *testing.T) *Accounts {
	t.Helper()
	a, err := NewAccounts(pgtest.New(t).Gorm, t.TempDir())
	must(t, err)
	return a
}

func TestSetupLinkWorksOnceEvenInARace(t *testing.T) {
	a := newAccounts(t)
	token, err := a.SetupToken(t.Context())
	must(t, err)
	for _, wrong := range []string{"", token[1:], token + "A"} {
		_, err = a.CreateFirst(t.Context(), wrong, "op@example.com", password)
		wantCode(t, err, "invalid_setup_token")
	}
	_, err = a.CreateFirst(t.Context(), token, "op@example.com", "short")
	wantCode(t, err, "invalid_field")

	var created atomic.Int32
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			account, err := a.CreateFirst(t.Context(), token, fmt.Sprintf("op%d@example.com", i), password)
			if err == nil && account.Operator {
				created.Add(1)
			} else if fault.From(err).Code != "setup_done" {
				t.Errorf("a loser of the race got %v", err)
			}
		})
	}
	wg.Wait()
	if left, err := a.SetupToken(t.Context()); created.Load() != 1 || left != "" || err != nil {
		t.Fatalf("%d accounts were created; the token is now %q, %v", created.Load(), left, err)
	}
}

func TestPasswordCheckHidesWhichAccountsExistAndIsThrottled(t *testing.T) {
	a := newAccounts(t)
	now := time.Now()
	a.now = func() time.Time { return now }
	account, err := a.Create(t.Context(), " Op@Example.com ", password)
	must(t, err)

	_, unknown := a.CheckPassword(t.Context(), "nobody\x00@example.com", password, home)
	wantCode(t, unknown, "wrong_password")
	for range a.throttle.pair.Burst {
		if _, err := a.CheckPassword(t.Context(), "op@example.com", "a wrong guess", home); err == nil || err.Error() != unknown.Error() {
			t.Fatalf("a wrong password got %v, and an unknown account %v", err, unknown)
		}
	}
	_, err = a.CheckPassword(t.Context(), "OP@example.com", password, home)
	wantCode(t, err, "too_many_attempts")

	now = now.Add(fault.From(err).RetryAfter)
	decomposed := strings.Replace(password, "é", "e\u0301", 1)
	for range 2 { // A success costs no attempt.
		got, err := a.CheckPassword(t.Context(), "op@example.com", decomposed, home)
		if err != nil || got.ID != account.ID {
			t.Fatalf("after the wait: %+v, %v", got, err)
		}
	}
}

func TestCookiesCanBeRevokedAndNotForged(t *testing.T) {
	a := newAccounts(t)
	account, err := a.Create(t.Context(), "op@example.com", password)
	must(t, err)
	signIn := func() (string, Person) {
		token, err := a.StartSignIn(t.Context(), account.ID, Browser{Address: home, UserAgent: "odd\x00\xff" + strings.Repeat("é", 500)})
		must(t, err)
		person, err := a.Identify(t.Context(), token)
		must(t, err)
		return token, person
	}
	refused := func(token string) {
		t.Helper()
		_, err := a.Identify(t.Context(), token)
		wantCode(t, err, "signed_out")
	}
	laptop, person := signIn()
	phone, _ := signIn()

	sign := func(method jwt.SigningMethod, aud string, key any) string {
		token, err := jwt.NewWithClaims(method, jwt.RegisteredClaims{
			ID: person.SignIn.ID, Subject: account.ID, Audience: jwt.ClaimStrings{aud}, ExpiresAt: jwt.NewNumericDate(time.Now().Add(time.Hour)),
		}).SignedString(key)
		must(t, err)
		return token
	}
	_, err = a.Identify(t.Context(), sign(jwt.SigningMethodHS256, audience, a.signingKey))
	must(t, err)
	refused(sign(jwt.SigningMethodHS256, audience, make([]byte, keyfile.Size)))
	refused(sign(jwt.SigningMethodHS256, "elsewhere", a.signingKey))
	refused(sign(jwt.SigningMethodNone, audience, jwt.UnsafeAllowNoneSignatureType))

	a.now = func() time.Time { return time.Now().Add(SignInLifetime + time.Second) }
	refused(laptop)
	a.now = time.Now

	must(t, a.SignOut(t.Context(), newID(), person.SignIn.ID))
	if list, err := a.SignIns(t.Context(), account.ID); len(list) != 2 {
		t.Fatalf("another account's sign-out left %d sign-ins, %v", len(list), err)
	}
	must(t, a.SignOut(t.Context(), account.ID, person.SignIn.ID))
	refused(laptop)
	_, err = a.Identify(t.Context(), phone)
	must(t, err)
	must(t, a.SignOutEverywhere(t.Context(), account.ID))
	refused(phone)
}

func TestSigningKeyIsPrivateAndKept(t *testing.T) {
	dir := t.TempDir()
	first, err := loadSigningKey(dir)
	must(t, err)
	second, err := loadSigningKey(dir)
	must(t, err)
	path := filepath.Join(dir, SigningKeyFile)
	info, err := os.Stat(path)
	must(t, err)
	if string(first) != string(second) || info.Mode().Perm() != 0o600 {
		t.Errorf("same key: %v, mode %v", string(first) == string(second), info.Mode())
	}
	must(t, os.Truncate(path, 0))
	if _, err := loadSigningKey(dir); err == nil {
		t.Error("an empty key was accepted")
	}
}

func TestOperatorOwnsOnlyTenantsWithoutMembers(t *testing.T) {
	a := newAccounts(t)
	operator, err := a.CreateFirst(t.Context(), a.setupToken, "op@example.com", password)
	must(t, err)
	member, err := a.Create(t.Context(), "member@example.com", password)
	must(t, err)
	_, err = createTenant(a.db, "from-cli", "")
	must(t, err)
	for slug, owner := range inorder.Map(map[string]Account{"ops": operator, "one": member, "two": member}) {
		_, err = a.CreateTenant(t.Context(), owner.ID, slug, "")
		must(t, err)
	}
	_, err = a.CreateTenant(t.Context(), member.ID, "from-cli", "")
	wantCode(t, err, "tenant_exists")

	for want, account := range inorder.Map(map[string]Account{"from-cli:owner ops:owner ": operator, "one:owner two:owner ": member}) {
		list, err := a.Memberships(t.Context(), account)
		must(t, err)
		got := ""
		for _, m := range list {
			got += m.Slug + ":" + string(m.Role) + " "
		}
		if got != want {
			t.Errorf("%s has %q, want %q", account.Email, got, want)
		}
	}
}
