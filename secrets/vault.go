// Package secrets keeps what servers use to reach other services: a tenant's secrets, and
// each user's own credentials.
//
// It promises that a value is sealed wherever it is stored, that a brokered one leaves only for
// the hosts that it was given for, and that a change is in force when its method returns.
package secrets

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/internal/fault"
	"bulkhead/internal/keylock"
	"bulkhead/internal/keyring"
	"bulkhead/internal/netguard"
	"bulkhead/internal/periodic"
	"bulkhead/internal/shard"
	"bulkhead/tenants"
)

const (
	writeTimeout      = 10 * time.Second
	secretUseInterval = 5 * time.Second
	secretUseNotSaved = "A secret's last use or a renewed token was not stored"
)

// Vault holds the tenants' secrets. They are sealed in the database and open in
// memory, so using one makes no query. It is safe for concurrent use.
type Vault struct {
	db      *gorm.DB
	shard   shard.Shard
	dataDir string
	log     *slog.Logger
	dialer  *netguard.Dialer
	saving  periodic.Tasks
	// writing keeps a change to the database and the one to memory in one order.
	writing sync.Mutex
	// registering holds a tenant's secret while its OAuth client is registered.
	registering keylock.Locks
	// maskers caches a *redact.Set for each tenant. It is written with mu held.
	maskers sync.Map
	// people is set by KnowPeople.
	people atomic.Pointer[tenants.Store]

	mu          sync.Mutex
	secrets     map[string]map[string]*openSecret // by tenant and name
	authorities map[string]tls.Certificate
	listeners   []func(tenantID, name string)
	// onConnection hears of credentials, and awaited has a channel for each that someone waits for.
	onConnection []func(ConnectionChange)
	awaited      map[heldBy]*awaited
	// unsaved are the credentials of which the database has older tokens.
	unsaved map[heldBy]*credential
	// signedIn has the people who are known to have a token to exchange, and until when.
	signedIn map[string]time.Time

	makingToolKey sync.Mutex
}

// sealedSecret is the stored form of what is encrypted.
type sealedSecret struct {
	Value     string    `json:"value"`
	Hosts     []string  `json:"hosts,omitempty"`
	Expose    bool      `json:"expose,omitempty"`
	OAuth     *OAuth    `json:"oauth,omitempty"`
	PerPerson bool      `json:"per_person,omitempty"`
	Help      string    `json:"help,omitempty"`
	AWS       *AWS      `json:"aws,omitempty"`
	Exchange  *Exchange `json:"exchange,omitempty"`
	Places    []string  `json:"places,omitempty"`
	Shape     string    `json:"shape,omitempty"`
	Former    []string  `json:"former,omitempty"`
}

type secretRow struct {
	TenantID, Name       string
	Sealed               []byte
	CreatedAt            time.Time `gorm:"autoCreateTime:false"`
	UpdatedAt            time.Time `gorm:"autoUpdateTime:false"`
	LastUsedAt, RotateBy *time.Time
}

// openSecret is a secret in memory, and is replaced by a change. Vault.mu guards LastUsedAt, unsaved, sent and what is in held.
type openSecret struct {
	Secret
	value string
	token *tokenCache
	// sessions and exchanged are what has been got for each of its users.
	sessions  *perUser[awsSession]
	exchanged *perUser[exchanged]
	unsaved   bool
	// sent are the newest values that went to a host, oldest first.
	sent []string
	// held are its users' own values, and the tenant's consent under the zero User.
	held map[tenants.User]*credential
}

func newOpenSecret(row secretRow, content sealedSecret) *openSecret {
	entry := &openSecret{value: content.Value, token: newTokenCache(), held: map[tenants.User]*credential{}, Secret: Secret{
		Name: row.Name, Hosts: append([]string{}, content.Hosts...), Expose: content.Expose, OAuth: content.OAuth, PerPerson: content.PerPerson, Help: content.Help,
		AWS: content.AWS, Exchange: content.Exchange, Places: content.Places, Shape: content.Shape,
		CreatedAt: row.CreatedAt.UTC(), UpdatedAt: row.UpdatedAt.UTC(), LastUsedAt: row.LastUsedAt, RotateBy: row.RotateBy,
	}}
	entry.sessions, entry.exchanged = newPerUser(newAWSSession), newPerUser(newExchanged)
	if !content.Expose {
		entry.Placeholder, entry.former = placeholder(row.TenantID, row.Name, content.shape()), content.Former
		// A sandbox that went to sleep in format version 1 holds the one without a shape.
		if plain := placeholder(row.TenantID, row.Name, ""); plain != entry.Placeholder && !slices.Contains(entry.former, plain) {
			entry.former = append(slices.Clip(entry.former), plain)
		}
	}
	return entry
}

// Open reads the secrets of a shard's tenants, and makes the master key if there are none and no
// key. dialer reaches OAuth token endpoints. Close the vault before the database.
func Open(ctx context.Context, db *gorm.DB, of shard.Shard, dataDir string, dialer *netguard.Dialer, log *slog.Logger) (*Vault, error) {
	v := &Vault{
		db: db, shard: of, dataDir: dataDir, log: cmp.Or(log, slog.Default()),
		secrets: map[string]map[string]*openSecret{}, authorities: map[string]tls.Certificate{},
		dialer: dialer, awaited: map[heldBy]*awaited{}, unsaved: map[heldBy]*credential{}, signedIn: map[string]time.Time{},
	}
	err := withKeyring(dataDir, func(keys masterKeys) error {
		if err := cmp.Or(v.loadSecrets(ctx, of, keys), v.loadCredentials(ctx, keys), v.loadAuthorities(ctx, of, keys)); err != nil || len(keys) > 0 {
			return err
		}
		return masterKeys(keyring.New()).saveFirst(dataDir)
	})
	if err != nil {
		return nil, fmt.Errorf("read the secrets: %w", err)
	}
	v.saving.Save(secretUseInterval, v.saveUses, periodic.Log(v.log, secretUseNotSaved))
	return v, nil
}

func (v *Vault) loadSecrets(ctx context.Context, of shard.Shard, keys masterKeys) error {
	var rows []secretRow
	if err := v.db.WithContext(ctx).Table(secretsTable).Where(of.Where("tenant_id")).Find(&rows).Error; err != nil {
		return err
	}
	for _, row := range rows {
		plain, err := keys.open(label(secretsTable, row.TenantID, row.Name), row.Sealed)
		if err != nil {
			return err
		}
		var content sealedSecret
		if err := json.Unmarshal(plain, &content); err != nil {
			return err
		}
		v.keep(row.TenantID, newOpenSecret(row, content))
	}
	return nil
}

// keep returns the users whose credential the secret took before, and no longer does.
func (v *Vault) keep(tenantID string, entry *openSecret) (dropped []tenants.User) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.secrets[tenantID] == nil {
		v.secrets[tenantID] = map[string]*openSecret{}
	}
	if old := v.secrets[tenantID][entry.Name]; old != nil {
		entry.LastUsedAt, entry.unsaved, entry.sent = old.LastUsedAt, old.unsaved, old.sent
		if old.PerPerson == entry.PerPerson && entry.IsConnected() {
			entry.held = old.held
		}
		for user := range old.held {
			if old.usable(user) != nil && entry.usable(user) == nil {
				dropped = append(dropped, user)
			}
		}
	}
	v.secrets[tenantID][entry.Name] = entry
	return dropped
}

// Close stores the secrets' last uses.
func (v *Vault) Close() {
	v.saving.Stop()
	if err := v.saveUses(context.Background()); err != nil {
		v.log.Warn(secretUseNotSaved, "error", err)
	}
}

// OnChange adds a function that is called after a secret is stored or deleted,
// before the caller who did it gets an answer.
func (v *Vault) OnChange(changed func(tenantID, name string)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.listeners = append(v.listeners, changed)
}

var errNoMasterKey = errors.New(MasterKeyFile + " is gone from the data folder")

// write runs a change with the master key. A caller who hangs up can't interrupt it.
func (v *Vault) write(ctx context.Context, change func(*gorm.DB, masterKeys) error) error {
	v.writing.Lock()
	defer v.writing.Unlock()
	return withKeyring(v.dataDir, func(keys masterKeys) error {
		if len(keys) == 0 {
			return errNoMasterKey
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
		defer cancel()
		return change(v.db.WithContext(ctx), keys)
	})
}

func (v *Vault) announce(tenantID, name string) {
	v.mu.Lock()
	listeners := v.listeners
	v.maskers.Delete(tenantID)
	v.mu.Unlock()
	for _, changed := range listeners {
		changed(tenantID, name)
	}
}

// Put stores a secret, or replaces it. The next request that uses it gets the new value.
func (v *Vault) Put(ctx context.Context, tenantID, name string, spec Spec) (Secret, error) {
	now := timestamp(time.Now())
	spec.Value = withoutStrayBreaks(spec.Value)
	err := CheckName("name", name)
	if err == nil && spec.OAuth.IsConsent() {
		err = v.completeConsent(ctx, tenantID, name, &spec)
	}
	spec.PerPerson = spec.PerPerson || spec.Exchange != nil
	if err := cmp.Or(err, spec.check(now), v.checkProvider(spec.Exchange)); err != nil {
		return Secret{}, err
	}
	if !spec.Expose {
		if err := v.ensureAuthority(ctx, tenantID); err != nil {
			return Secret{}, err
		}
	}
	content := sealedSecret{spec.Value, spec.Hosts, spec.Expose, spec.OAuth, spec.PerPerson, spec.Help, spec.AWS, spec.Exchange, spec.Places, spec.Shape, nil}
	var dropped []tenants.User
	err = v.write(ctx, func(db *gorm.DB, keys masterKeys) error {
		row := secretRow{TenantID: tenantID, Name: name, CreatedAt: now, UpdatedAt: now}
		if spec.RotateBy != nil {
			row.RotateBy = new(timestamp(*spec.RotateBy))
		}
		if old, err := v.find(tenantID, name); err == nil {
			content.Former = formerAfter(old, placeholder(tenantID, name, content.shape()))
			if row.CreatedAt = old.CreatedAt; old.value == spec.Value {
				row.UpdatedAt = old.UpdatedAt
			}
		} else if len(v.Secrets(tenantID)) >= MaxPerTenant {
			return fault.New(fault.Conflict, "too_many_secrets", "A tenant may have %d secrets. Delete some that are unused.", MaxPerTenant)
		}
		plain, _ := json.Marshal(content) // Plain data.
		row.Sealed = keys.seal(label(secretsTable, tenantID, name), plain)
		entry := newOpenSecret(row, content)
		if err := db.Transaction(func(tx *gorm.DB) error { return storeSecret(tx, row, entry.Secret) }); err != nil {
			return err
		}
		dropped = v.keep(tenantID, entry)
		return nil
	})
	if err != nil {
		return Secret{}, fmt.Errorf("store secret %s: %w", name, err)
	}
	v.announce(tenantID, name)
	v.announceWithdrawn(tenantID, name, dropped)
	return v.Secret(tenantID, name)
}

// storeSecret also forgets the secret's registered OAuth client, and the credentials of a kind that it no longer takes.
func storeSecret(tx *gorm.DB, row secretRow, secret Secret) error {
	return cmp.Or(
		tx.Table(secretsTable).Clauses(clause.OnConflict{
			Columns: []clause.Column{{Name: "tenant_id"}, {Name: "name"}}, DoUpdates: clause.AssignmentColumns([]string{"sealed", "updated_at", "rotate_by"}),
		}).Create(&row).Error,
		tx.Exec("DELETE FROM credentials WHERE tenant_id = ? AND name = ? AND NOT (? AND (holder <> '') = ?)", row.TenantID, row.Name, secret.IsConnected(), secret.PerPerson).Error,
		forgetClient(tx, row.TenantID, row.Name),
	)
}

// Delete removes a secret, with its users' values. A server that requires it starts no more.
func (v *Vault) Delete(ctx context.Context, tenantID, name string) error {
	var dropped []tenants.User
	err := v.write(ctx, func(db *gorm.DB, _ masterKeys) error {
		if _, err := v.find(tenantID, name); err != nil {
			return err
		}
		if err := cmp.Or(forgetClient(db, tenantID, name), db.Exec("DELETE FROM secrets WHERE tenant_id = ? AND name = ?", tenantID, name).Error); err != nil {
			return fmt.Errorf("delete secret %s: %w", name, err)
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		dropped = slices.Collect(maps.Keys(v.secrets[tenantID][name].held))
		delete(v.secrets[tenantID], name)
		return nil
	})
	if err == nil {
		v.announceWithdrawn(tenantID, name, dropped)
		v.announce(tenantID, name)
	}
	return err
}

// find returns a copy of what is held.
func (v *Vault) find(tenantID, name string) (openSecret, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if entry := v.secrets[tenantID][name]; entry != nil {
		return *entry, nil
	}
	return openSecret{}, fault.New(fault.NotFound, "secret_not_found", "There is no secret named %.64q.", name)
}

// Secret describes one secret.
func (v *Vault) Secret(tenantID, name string) (Secret, error) {
	entry, err := v.find(tenantID, name)
	return entry.Secret, err
}

// Secrets describes the tenant's secrets, by name.
func (v *Vault) Secrets(tenantID string) []Secret {
	v.mu.Lock()
	defer v.mu.Unlock()
	all := []Secret{}
	for _, entry := range v.secrets[tenantID] {
		all = append(all, entry.Secret)
	}
	slices.SortFunc(all, func(a, b Secret) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func (v *Vault) saveUses(ctx context.Context) (err error) {
	var used []secretRow
	v.mu.Lock()
	for tenantID, secrets := range v.secrets {
		for _, entry := range secrets {
			if entry.unsaved {
				used, entry.unsaved = append(used, secretRow{TenantID: tenantID, Name: entry.Name, LastUsedAt: entry.LastUsedAt}), false
			}
		}
	}
	v.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for _, row := range used {
		err = cmp.Or(err, v.db.WithContext(ctx).Exec("UPDATE secrets SET last_used_at = ? WHERE tenant_id = ? AND name = ?", row.LastUsedAt, row.TenantID, row.Name).Error)
	}
	return cmp.Or(err, v.saveRenewed(ctx))
}

// Due returns every tenant's secrets that should have been rotated by now.
func (v *Vault) Due(now time.Time) (due []tenants.Deadline) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for tenantID, entry := range v.secrets {
		for name, secret := range entry {
			if secret.Due(now) {
				due = append(due, tenants.Deadline{TenantID: tenantID, Name: name, At: *secret.RotateBy})
			}
		}
	}
	return due
}

// Forget drops a deleted tenant's secrets and certificate authority from memory.
func (v *Vault) Forget(tenantID string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.secrets, tenantID)
	delete(v.authorities, tenantID)
	v.maskers.Delete(tenantID)
}

// timestamp is t as PostgreSQL will give it back.
func timestamp(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }
