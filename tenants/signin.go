package tenants

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

const (
	// SignInLifetime is how long a browser stays signed in.
	SignInLifetime = 14 * 24 * time.Hour
	// maxSignIns is per account; a sign-in beyond it ends the least recently used.
	maxSignIns        = 100
	maxUserAgentBytes = 400
	lastSeenPrecision = time.Minute
	// audience keeps a cookie from passing as any other token of Bulkhead's.
	audience = "bulkhead-dashboard"
)

// Browser is where a sign-in comes from.
type Browser struct {
	Address   netip.Addr
	UserAgent string
}

// SignIn is one signed-in browser.
type SignIn struct {
	ID         string
	AccountID  string
	Address    string
	UserAgent  string
	CreatedAt  time.Time
	LastSeenAt time.Time
	ExpiresAt  time.Time
}

// Person is who a cookie proves its bearer to be.
type Person struct {
	Account Account
	SignIn  SignIn
}

// CheckPassword returns the account that the pair opens. An unknown address
// and a wrong password get the same error, after the same work.
func (a *Accounts) CheckPassword(ctx context.Context, email, password string, from netip.Addr) (Account, error) {
	email, _ = normalEmail(email) // A malformed address is "", which no account has.
	var row accountRow
	if err := a.db.WithContext(ctx).Table("accounts").Where("email = ?", email).Take(&row).Error; err != nil && !errors.Is(err, gorm.ErrRecordNotFound) {
		return Account{}, fmt.Errorf("read an account: %w", err)
	}
	// Guesses count against one password, so a new one starts afresh, on every front.
	refund, wait := a.throttle.attempt(a.now(), email+" "+row.PasswordHash, from)
	if wait > 0 {
		slow := fault.New(fault.Throttled, "too_many_attempts", "Too many failed sign-ins. Try again in %.0f seconds.", math.Ceil(wait.Seconds()))
		slow.RetryAfter = wait
		return Account{}, slow
	}
	account, right, err := a.tryPassword(ctx, row, password)
	if err == nil && !right {
		return Account{}, fault.New(fault.Unauthenticated, "wrong_password", "That email address and password don't match.")
	}
	if refund(); err == nil {
		err = checkActive(a.db.WithContext(ctx), account.ID)
	}
	return account, err
}

func (a *Accounts) tryPassword(ctx context.Context, row accountRow, password string) (_ Account, _ bool, err error) {
	hash := blankHash()
	if row.PasswordHash != "" {
		if hash, err = parseHash(row.PasswordHash); err != nil {
			return Account{}, false, err
		}
	}
	right, err := a.hasher.matches(ctx, password, hash)
	if !right {
		return Account{}, false, err
	}
	return row.Account, true, nil
}

// StartSignIn records a sign-in of an account whose owner has proved who they
// are, and returns the JWT for their cookie.
func (a *Accounts) StartSignIn(ctx context.Context, accountID string, from Browser) (string, error) {
	now := timestamp(a.now())
	agent := from.UserAgent[:min(len(from.UserAgent), maxUserAgentBytes)]
	signIn := SignIn{
		ID: newID(), AccountID: accountID, Address: from.Address.Unmap().String(),
		UserAgent: strings.ToValidUTF8(strings.ReplaceAll(agent, "\x00", ""), ""),
		CreatedAt: now, LastSeenAt: now, ExpiresAt: now.Add(SignInLifetime),
	}
	err := a.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := checkActive(tx, accountID); err != nil {
			return err
		}
		if err := tx.Exec(`DELETE FROM sign_ins WHERE expires_at <= ? OR id IN
			(SELECT id FROM sign_ins WHERE account_id = ? ORDER BY last_seen_at DESC OFFSET ?)`, now, accountID, maxSignIns-1).Error; err != nil {
			return err
		}
		return tx.Create(&signIn).Error
	})
	if err != nil {
		return "", fmt.Errorf("record a sign-in: %w", err)
	}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.RegisteredClaims{
		ID: signIn.ID, Subject: accountID, Audience: jwt.ClaimStrings{audience},
		IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(signIn.ExpiresAt),
	}).SignedString(a.signingKey)
}

// Identify returns the bearer of a cookie's JWT, or an Unauthenticated fault
// if it is forged, expired or revoked.
func (a *Accounts) Identify(ctx context.Context, token string) (Person, error) {
	signedOut := fault.New(fault.Unauthenticated, "signed_out", "You are not signed in.")
	var claims jwt.RegisteredClaims
	_, err := jwt.ParseWithClaims(token, &claims, func(*jwt.Token) (any, error) { return a.signingKey, nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Name}), jwt.WithAudience(audience),
		jwt.WithExpirationRequired(), jwt.WithTimeFunc(a.now))
	if err != nil || !isID(claims.ID) || !isID(claims.Subject) {
		return Person{}, signedOut
	}
	var person Person
	db := a.db.WithContext(ctx)
	err = db.Where("id = ? AND account_id = ?", claims.ID, claims.Subject).Take(&person.SignIn).Error
	if err == nil {
		err = db.Where("id = ?", claims.Subject).Take(&person.Account).Error
	}
	if now := timestamp(a.now()); err == nil && now.Sub(person.SignIn.LastSeenAt) > lastSeenPrecision {
		err = db.Model(&person.SignIn).Update("last_seen_at", now).Error
	}
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return Person{}, signedOut
	}
	if err != nil {
		return Person{}, fmt.Errorf("read a sign-in: %w", err)
	}
	return person, nil
}

// SignIns lists the account's signed-in browsers, most recently seen first.
func (a *Accounts) SignIns(ctx context.Context, accountID string) ([]SignIn, error) {
	var signIns []SignIn
	err := a.db.WithContext(ctx).Where("account_id = ? AND expires_at > ?", accountID, a.now()).Order("last_seen_at DESC, id DESC").Find(&signIns).Error
	if err != nil {
		return nil, fmt.Errorf("list sign-ins: %w", err)
	}
	return signIns, nil
}

// SignOut revokes one of the account's sign-ins. One that is already gone is no error.
func (a *Accounts) SignOut(ctx context.Context, accountID, signInID string) error {
	if !isID(signInID) {
		return nil
	}
	return a.db.WithContext(ctx).Where("account_id = ? AND id = ?", accountID, signInID).Delete(&SignIn{}).Error
}

// SignOutEverywhere revokes all of the account's sign-ins.
func (a *Accounts) SignOutEverywhere(ctx context.Context, accountID string) error {
	return a.db.WithContext(ctx).Where("account_id = ?", accountID).Delete(&SignIn{}).Error
}
