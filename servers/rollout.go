package servers

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/riverqueue/river"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/blocklist"
	"bulkhead/servers/build"
	"bulkhead/servers/install"
	"bulkhead/servers/inventory"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// Preparing is the status of a rollout before Ready or Failed.
const Preparing spec.Status = "preparing"

// keptRollouts bounds the history.
const keptRollouts = 200

// Rollout is an upgrade of one package that the operator reviews once for every tenant.
type Rollout struct {
	ID                     string
	Ecosystem, Package     string
	FromVersion, ToVersion string
	Status                 spec.Status
	Review                 RolloutReview `gorm:"serializer:json"`
	CreatedAt              time.Time
}

type rolloutRow struct {
	Rollout
	// Lock and Items are what was reviewed, and so what each server gets.
	Lock, Items []byte
}

func (rolloutRow) TableName() string { return "rollouts" }

// Member is a server that a rollout may change, or has.
type Member struct {
	TenantID, Tenant, ServerID, Server string
	// Version is its newest, with Status and Error.
	Version, ServingVersion int
	Status                  spec.Status
	Error                   string `gorm:"-"`
	// Before and After are 0 until the rollout changes it, and again once that is undone.
	Before, After int

	Failure, Summary []byte
	ResolvedVersion  string
}

// Upgraded reports whether the rollout's version is still its newest.
func (m Member) Upgraded() bool { return m.After != 0 && m.After == m.Version }

// Rollouts upgrades a package for many tenants, after one review by the operator.
type Rollouts struct {
	blocklist    *blocklist.List
	builder      *build.Builder
	db           *gorm.DB
	installer    *install.Installer
	jobs         *river.Client[*sql.Tx]
	live         *Live
	locks        *locks
	runtime      *nodes.Node
	store        *store.Store
	buildTimeout time.Duration
}

// Members returns the servers that a rollout has changed, and those that it could: their
// newest version serves, and is its package at its old version, from the operator's registry.
func (s *Rollouts) Members(ctx context.Context, r Rollout) (members []Member, err error) {
	var rows []Member
	err = s.db.WithContext(ctx).Raw(`
		SELECT t.id AS tenant_id, t.slug AS tenant, s.id AS server_id, s.name AS server, s.version, s.serving_version, b.status, b.failure,
			coalesce(done.before, 0) AS before, coalesce(done.after, 0) AS after, src.summary, src.resolved_version
		FROM servers s JOIN tenants t ON t.id = s.tenant_id JOIN server_builds b ON b.id = s.build_id
		JOIN server_versions v ON v.server_id = s.id AND v.number = s.version JOIN server_sources src ON src.id = v.source_id
		LEFT JOIN rollout_servers done ON done.server_id = s.id AND done.rollout_id = ?
		WHERE done.after IS NOT NULL OR src.resolved_version = ? ORDER BY t.slug, s.name`, r.ID, r.FromVersion).Scan(&rows).Error
	for _, m := range rows {
		var failure struct{ Reason string }
		var source struct {
			spec.Source
			Build struct{ Registries []json.RawMessage }
		}
		err = errors.Join(err, jsondoc.Decode(m.Failure, &failure), jsondoc.Decode(m.Summary, &source))
		if m.Error = failure.Reason; m.After != 0 || source.Type == r.Ecosystem && source.Package == r.Package && len(source.Build.Registries) == 0 {
			members = append(members, m)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("find a rollout's servers: %w", err)
	}
	return members, nil
}

var releaseName = regexp.MustCompile(`^[0-9][0-9A-Za-z.+!-]{0,127}$`)

// Prepare queues the review of an upgrade, and returns its ID. Servers that ask for
// different extras of a Python package need different locks, so each group gets its own.
func (s *Rollouts) Prepare(ctx context.Context, from inventory.Key, to string) (id string, err error) {
	if !releaseName.MatchString(to) || to == from.Version {
		return "", fault.BadField("to", "Name another exact version to move to, such as 1.2.3.")
	}
	var summaries [][]byte
	err = s.db.WithContext(ctx).Raw(`SELECT src.summary FROM servers s JOIN server_versions v ON v.server_id = s.id AND v.number = s.version
		JOIN server_sources src ON src.id = v.source_id WHERE src.resolved_version = ? ORDER BY s.created_at`, from.Version).Scan(&summaries).Error
	var packages []string
	for _, summary := range summaries {
		var source spec.Source
		if err = errors.Join(err, jsondoc.Decode(summary, &source)); source.Package != "" && source.Type == from.Ecosystem && source.PackageName() == from.Name && !slices.Contains(packages, source.Package) {
			packages = append(packages, source.Package)
		}
	}
	if err != nil {
		return "", err
	}
	if len(packages) == 0 {
		return "", fault.BadField("to", "No server's own npm or PyPI package is %s. A dependency changes with the package that needs it.", from.Spec())
	}
	err = s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		for _, name := range packages {
			row := rolloutRow{Rollout: Rollout{ID: uuid.NewString(), Ecosystem: from.Ecosystem, Package: name, FromVersion: from.Version, ToVersion: to, Status: Preparing}}
			if err := tx.Create(&row).Error; err != nil {
				return err
			}
			if _, err := s.jobs.InsertTx(ctx, tx.Statement.ConnPool.(*sql.Tx), trialArgs{row.ID}, nil); err != nil {
				return err
			}
			id = cmp.Or(id, row.ID)
		}
		return tx.Exec(`DELETE FROM rollouts WHERE id IN (SELECT id FROM rollouts ORDER BY created_at DESC OFFSET ?)`, keptRollouts).Error
	})
	return id, err
}

// List returns those that are kept, newest first, without their reviews.
func (s *Rollouts) List(ctx context.Context) (all []Rollout, err error) {
	return all, s.db.WithContext(ctx).Omit("review").Order("created_at DESC").Find(&all).Error
}

// Get returns one.
func (s *Rollouts) Get(ctx context.Context, id string) (Rollout, error) {
	row, err := s.findRollout(ctx, id, "lock", "items")
	return row.Rollout, err
}

func (s *Rollouts) findRollout(ctx context.Context, id string, omit ...string) (row rolloutRow, err error) {
	if uuid.Validate(id) == nil && len(id) == len(uuid.Nil.String()) {
		err = s.db.WithContext(ctx).Omit(omit...).Where("id = ?", id).Find(&row).Error
	}
	if err == nil && row.ID == "" {
		err = fault.New(fault.NotFound, "rollout_not_found", "There is no such upgrade. The newest %d are kept.", keptRollouts)
	}
	return row, err
}

// RollOut gives each named server a new version with the reviewed lock, and accepts the
// reviewed definitions in person's name. Whatever else it presents waits for its tenant.
// It returns the servers that it changed, also beside an error.
func (s *Rollouts) RollOut(ctx context.Context, id, person string, serverIDs []string) ([]Member, error) {
	return s.eachMember(ctx, id, serverIDs, func(tx *gorm.DB, r rolloutRow, m Member, server *store.ServerRow) error {
		if m.After != 0 || server.ServingVersion != server.Version {
			return fault.New(fault.Conflict, "server_changed", "%s/%s was left as it is: it was upgraded already, or its newest version does not serve.", m.Tenant, m.Server)
		}
		current, err := s.store.FindVersion(ctx, m.TenantID, m.ServerID, server.Version)
		if err != nil {
			return err
		}
		sourceID, err := s.upgradeSource(tx, r, m.TenantID, current.SourceID)
		if err == nil {
			err = s.store.AddVersion(ctx, tx, server, sourceID, current.Settings)
		}
		if err == nil {
			err = s.acceptReviewed(tx, r, *server, person)
		}
		if err != nil {
			return err
		}
		return tx.Exec(`INSERT INTO rollout_servers VALUES (?, ?, ?, ?, ?)`, r.ID, m.TenantID, m.ServerID, m.Version, server.Version).Error
	})
}

// RollBack makes each named server's version from before the rollout its newest again.
func (s *Rollouts) RollBack(ctx context.Context, id string, serverIDs []string) ([]Member, error) {
	return s.eachMember(ctx, id, serverIDs, func(tx *gorm.DB, r rolloutRow, m Member, server *store.ServerRow) error {
		if !m.Upgraded() {
			return fault.New(fault.Conflict, "server_changed", "%s/%s was left as it is: this upgrade is not its newest version.", m.Tenant, m.Server)
		}
		old, err := s.store.KeptVersion(ctx, *server, m.Before)
		if err == nil {
			err = s.store.AddVersion(ctx, tx, server, old.SourceID, old.Settings)
		}
		if err != nil {
			return err
		}
		return tx.Exec(`DELETE FROM rollout_servers WHERE rollout_id = ? AND server_id = ?`, r.ID, m.ServerID).Error
	})
}

// eachMember changes each server by itself, and returns the first error.
func (s *Rollouts) eachMember(ctx context.Context, id string, serverIDs []string, change func(*gorm.DB, rolloutRow, Member, *store.ServerRow) error) (changed []Member, first error) {
	r, err := s.findRollout(ctx, id)
	if err != nil {
		return nil, err
	}
	members, err := s.Members(ctx, r.Rollout)
	members = slices.DeleteFunc(members, func(m Member) bool { return !slices.Contains(serverIDs, m.ServerID) })
	if err != nil || r.Status != spec.Ready || len(members) == 0 {
		return nil, cmp.Or(err, error(fault.BadField("server", "Choose at least one server, once the review is ready.")))
	}
	for _, m := range members {
		err := s.locks.change(ctx, m.TenantID, func(ctx context.Context) error {
			server, err := s.store.FindServer(ctx, m.TenantID, m.Server)
			if err != nil || server.ID != m.ServerID || server.Version != m.Version {
				return cmp.Or(err, error(fault.New(fault.Conflict, "server_changed", "%s/%s was left as it is: its tenant has just changed it.", m.Tenant, m.Server)))
			}
			if err := s.live.commit(ctx, &server, func(tx *gorm.DB) error { return change(tx, r, m, &server) }); err != nil {
				return err
			}
			changed = append(changed, m)
			_, err = s.live.lookup(m.TenantID, m.Server).route.Items.Load(ctx, nil)
			return err
		})
		first = cmp.Or(first, err)
	}
	return changed, first
}

// upgradeSource copies a source with another version and that version's packages. The
// rest of it and of its lock stays.
func (s *Rollouts) upgradeSource(tx *gorm.DB, r rolloutRow, tenantID string, sourceID int64) (int64, error) {
	var row store.SourceRow
	var reviewed map[string]json.RawMessage
	if err := errors.Join(tx.Where("tenant_id = ?", tenantID).Take(&row, sourceID).Error, jsondoc.Decode(r.Lock, &reviewed)); err != nil {
		return 0, err
	}
	version := map[string]json.RawMessage{"version": jsondoc.Encode(r.ToVersion)}
	err := errors.Join(overwrite(&row.Source, version), overwrite(&row.Summary, version), overwrite(&row.Lock, reviewed))
	if err != nil {
		return 0, err
	}
	if found, err := s.blocklist.Find(row.Summary, row.Lock); found != nil || err != nil {
		return 0, cmp.Or(err, error(cmp.Or(found, &routes.Block{}).Refusal))
	}
	row.ID, row.ResolvedVersion, row.Install = 0, r.ToVersion, nil
	err = tx.Create(&row).Error
	return row.ID, err
}

// overwrite sets members of a stored object.
func overwrite(document *[]byte, members map[string]json.RawMessage) error {
	all := map[string]json.RawMessage{}
	if err := jsondoc.Decode(*document, &all); err != nil {
		return err
	}
	maps.Copy(all, members)
	*document = jsondoc.Encode(all)
	return nil
}

func (s *Rollouts) acceptReviewed(tx *gorm.DB, r rolloutRow, server store.ServerRow, person string) error {
	var pinned *pins.Pins
	if err := jsondoc.Decode(r.Items, &pinned); err != nil || pinned == nil {
		return err
	}
	presented := s.live.lookup(server.TenantID, server.Name).route.Items
	var rows []pins.ItemRow
	for _, item := range pinned.Items() {
		if slices.Contains(r.Review.Digests, item.Digest) && !presented.Accepts(item.Digest) {
			row := presented.RowOf(item, server.Version)
			row.AcceptedAt, row.AcceptedBy = new(time.Now()), person
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	return tx.Clauses(clause.OnConflict{
		Columns: []clause.Column{{Name: "server_id"}, {Name: "digest"}}, DoUpdates: clause.AssignmentColumns([]string{"accepted_at", "accepted_by"}),
	}).CreateInBatches(rows, 500).Error
}
