package policy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"bulkhead/audit"
	"bulkhead/internal/fault"
	"bulkhead/internal/shard"
	"bulkhead/policy/detect"
	"bulkhead/policy/marks"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
	"bulkhead/toolsets"
)

const (
	// KeptVersions is how many of a tenant's newest versions are kept.
	KeptVersions = 500
	// AnyVersion is the base of an edit that applies whatever was saved meanwhile.
	AnyVersion   = -1
	writeTimeout = 10 * time.Second
)

// Config is what a Service needs. Log may be nil.
type Config struct {
	// Shard has the tenants whose policies it holds.
	Shard  shard.Shard
	DB     *gorm.DB
	Routes *routes.Table
	Marks  *marks.Store
	// Toolsets is read only by Pinned.
	Toolsets *toolsets.Service
	// Tenants and Audit are read only by Replay.
	Tenants *tenants.Store
	Audit   *audit.Trail
	Log     *slog.Logger
}

// Service holds every tenant's policy. A change is in force when its call returns.
// It is safe for concurrent use.
type Service struct {
	config  Config
	tenants sync.Map // of *tenant, by ID
	// operator is nil while the operator has no rules.
	operator atomic.Pointer[Policy]
}

type tenant struct {
	policy atomic.Pointer[Policy]
	// confirmed is replaced, never changed.
	confirmed atomic.Pointer[map[toolID]confirmationRow]
	// pinned caches a *pinnedTools for each server, by name.
	pinned  sync.Map
	matched atomic.Pointer[remembered]
	// writing keeps the changes to the database and those to memory in one order.
	writing sync.Mutex
	// replaying is held by the tenant's one replay.
	replaying sync.Mutex
}

type versionRow struct {
	TenantID  string
	Version   int
	Document  string
	Author    string
	CreatedAt time.Time
}

func (versionRow) TableName() string { return "policies" }

func (row versionRow) decode() (Version, error) {
	v := Version{Version: row.Version, Document: defaultDocument(), Author: row.Author, CreatedAt: row.CreatedAt.UTC()}
	return v, json.Unmarshal([]byte(row.Document), &v.Document)
}

// Open reads every tenant's policy.
func Open(ctx context.Context, config Config) (*Service, error) {
	config.Log = cmp.Or(config.Log, slog.Default())
	s := &Service{config: config}
	detect.Of() // So that no call waits for the detectors to be read.
	var rows []versionRow
	if err := config.DB.WithContext(ctx).Raw("SELECT DISTINCT ON (tenant_id) * FROM policies WHERE " + config.Shard.Where("tenant_id") + " ORDER BY tenant_id, version DESC").Scan(&rows).Error; err != nil {
		return nil, fmt.Errorf("read the policies: %w", err)
	}
	for _, row := range rows {
		version, err := row.decode()
		var p *Policy
		if err == nil {
			p, err = compile(version.Document, &Policy{})
		}
		if err != nil {
			config.Log.Error("A tenant's policy can't be used, so its calls are denied until it saves another", "tenant", row.TenantID, "error", err)
			p = &Policy{broken: err}
		}
		p.Version, p.operator, p.counts = version, &s.operator, s.Current(row.TenantID).counts
		s.tenant(row.TenantID).policy.Store(p)
	}
	return s, s.loadConfirmations(ctx)
}

func (s *Service) tenant(id string) *tenant {
	known, found := s.tenants.Load(id)
	if !found {
		fresh := &tenant{}
		fresh.policy.Store(&Policy{Version: Version{Document: defaultDocument()}, operator: &s.operator, counts: &counts{book: s.config.Marks.Of(id)}})
		fresh.confirmed.Store(&map[toolID]confirmationRow{})
		known, _ = s.tenants.LoadOrStore(id, fresh)
	}
	return known.(*tenant)
}

// Forget drops a deleted tenant's policy and its marks.
func (s *Service) Forget(tenantID string) {
	s.tenants.Delete(tenantID)
	s.config.Marks.Forget(tenantID)
}

// Current returns the policy in force, from memory.
func (s *Service) Current(tenantID string) *Policy { return s.tenant(tenantID).policy.Load() }

// Save checks an edit of version base, and puts it in force as the next version.
// An edit that changes nothing makes none.
func (s *Service) Save(ctx context.Context, tenantID string, edit Document, base int, author string) (Version, error) {
	t := s.tenant(tenantID)
	t.writing.Lock()
	defer t.writing.Unlock()
	current := t.policy.Load()
	if base != AnyVersion && base != current.Version.Version {
		return Version{}, fault.New(fault.Conflict, "policy_changed", "This edit began at version %d, and the policy is now at version %d. Nothing was saved.", base, current.Version.Version)
	}
	next, err := compile(current.with(edit), current)
	if err != nil {
		return Version{}, err
	}
	if reflect.DeepEqual(next.Document, current.Document) && current.broken == nil {
		return current.Version, nil
	}
	document, _ := json.Marshal(next.Document) // Plain data.
	if len(document) > MaxDocumentBytes {
		return Version{}, fault.New(fault.TooLarge, "too_large", "A policy may be at most %d KiB.", MaxDocumentBytes>>10)
	}
	next.Author, next.CreatedAt = author, time.Now().UTC().Truncate(time.Microsecond)
	// A caller who hangs up must not leave one version on disk and another in force.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	err = s.config.DB.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		err := tx.Raw(`INSERT INTO policies (tenant_id, version, document, author, created_at)
			SELECT ?, coalesce(max(version), 0) + 1, ?, ?, ? FROM policies WHERE tenant_id = ? RETURNING version`,
			tenantID, string(document), author, next.CreatedAt, tenantID).Scan(&next.Version.Version).Error
		if err != nil {
			return err
		}
		return tx.Where("tenant_id = ? AND version <= ?", tenantID, next.Version.Version-KeptVersions).Delete(&versionRow{}).Error
	})
	if err != nil {
		return Version{}, fmt.Errorf("save a policy: %w", err)
	}
	t.policy.Store(next)
	return next.Version, nil
}

// Versions returns up to limit versions, newest first, from those below before if that is not 0.
// Once any is saved, the last is version 0.
func (s *Service) Versions(ctx context.Context, tenantID string, before, limit int) ([]Version, error) {
	var rows []versionRow
	err := s.config.DB.WithContext(ctx).Where("tenant_id = ? AND version < ?::bigint", tenantID, cmp.Or(before, math.MaxInt32)).Order("version DESC").Limit(limit).Find(&rows).Error
	versions := make([]Version, len(rows))
	for i := 0; i < len(rows) && err == nil; i++ {
		versions[i], err = rows[i].decode()
	}
	if err != nil {
		return nil, fmt.Errorf("list a policy's versions: %w", err)
	}
	if len(versions) < limit && before >= 0 && s.Current(tenantID).Version.Version > 0 {
		versions = append(versions, Version{Document: defaultDocument()})
	}
	return versions, nil
}

// Version returns one that is kept, or a NotFound fault.
func (s *Service) Version(ctx context.Context, tenantID string, number int) (Version, error) {
	if number == 0 {
		return Version{Document: defaultDocument()}, nil
	}
	var row versionRow
	err := s.config.DB.WithContext(ctx).Where("tenant_id = ? AND version = ?::bigint", tenantID, number).Take(&row).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return Version{}, fault.New(fault.NotFound, "version_not_found", "The policy has no such version. The newest %d are kept.", KeptVersions)
	}
	if err != nil {
		return Version{}, fmt.Errorf("read a policy's version: %w", err)
	}
	return row.decode()
}
