// Package templates keeps and builds the tenants' own templates of the sandbox API.
//
// It promises that a build survives a restart, that the last build which worked serves until another
// does, and that a template whose layers are lost is built again.
package templates

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/riverqueue/river"
	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/jobs"
	"bulkhead/internal/shard"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers/binding"
	"bulkhead/servers/install"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
)

// Config is what a Service needs.
type Config struct {
	DB *gorm.DB
	// Jobs runs the builds. Start it after the Service, and close it before.
	Jobs         *jobs.Runner
	Runtime      *nodes.Node
	Installer    *install.Installer
	Secrets      *binding.Secrets
	Sandboxes    *ondemand.Service
	Shard        shard.Shard
	BuildTimeout time.Duration
	// Permit may refuse a tenant the sandbox API.
	Permit func(ctx context.Context, tenantID string) error
	// PermitSize may refuse a template's memory, or a change to the warm copies of all of a tenant's templates.
	PermitSize func(tenantID string, fromWarm, toWarm, memoryMB int) error
	Log        *slog.Logger
}

// Template is a definition, and how its newest build went.
type Template struct {
	Definition
	// Status is building, ready or failed. Usable says that sandboxes can be made from it, be that by an earlier build.
	Status    spec.Status      `json:"status"`
	Usable    bool             `json:"usable"`
	Failure   *install.Failure `json:"failure,omitempty"`
	Log       string           `json:"log,omitempty"`
	CreatedAt time.Time        `json:"created_at"`
	UpdatedAt time.Time        `json:"updated_at"`
	// Spares is how many warm copies are ready now.
	Spares int `json:"spares"`
}

type row struct {
	TenantID   string     `gorm:"primaryKey"`
	Name       string     `gorm:"primaryKey"`
	Definition Definition `gorm:"serializer:json"`
	BuildID    string
	Status     spec.Status
	Failure    *install.Failure `gorm:"serializer:json"`
	Log        string
	Lock       install.Lock `gorm:"serializer:json"`
	Built      *built       `gorm:"serializer:json"`
	CreatedAt  time.Time
	UpdatedAt  time.Time
}

func (row) TableName() string { return "sandbox_templates" }

// built is a build that worked. It is a stored format.
type built struct {
	Definition Definition     `json:"definition"`
	Installed  install.Result `json:"installed"`
	Shell      string         `json:"shell"`
}

func (r row) describe(spares map[string]int) Template {
	return Template{r.Definition, r.Status, r.Built != nil, r.Failure, r.Log, r.CreatedAt.UTC(), r.UpdatedAt.UTC(), spares[r.Name]}
}

// Service is safe for concurrent use.
type Service struct {
	config Config
	// edits is held from a row's reading to its announcement.
	edits sync.Mutex

	mu sync.Mutex
	// running has each tenant's one build, and warm the warm copies that each of its templates asks for.
	running map[string]*run
	warm    map[string]map[string]int
}

// New takes up the shard's templates, and queues a build for each whose layers are gone.
func New(ctx context.Context, config Config) (*Service, error) {
	s := &Service{config: config, running: map[string]*run{}, warm: map[string]map[string]int{}}
	river.AddWorker(config.Jobs.Workers, river.WorkFunc(s.work))
	var rows []row
	err := errors.Join(config.Jobs.AddQueue(queue, buildsAtOnce), config.DB.WithContext(ctx).Where(config.Shard.Where("tenant_id")).Find(&rows).Error)
	for _, r := range rows {
		if r.Built != nil && !config.Installer.Usable(r.TenantID, r.Built.Installed) {
			if r.Status == spec.Failed { // It goes back to what worked.
				r.Definition, r.Lock = r.Built.Definition, install.Lock{}
			}
			r.Built = nil
			err = errors.Join(err, s.enqueue(ctx, &r))
		}
		s.announce(r, false)
	}
	if err != nil {
		return nil, fmt.Errorf("take up the sandbox templates: %w", err)
	}
	return s, nil
}

// announce tells the sandbox API of a row.
func (s *Service) announce(r row, warm bool) {
	recipe := ondemand.Recipe{NotReady: fault.New(fault.Conflict, "template_not_ready", "The template %s is still being built. Wait until its status is ready.", r.Name)}
	if r.Built != nil {
		recipe = r.Built.recipe()
	} else if r.Failure != nil {
		recipe.NotReady = fault.New(fault.Conflict, "template_not_ready", "The template %s failed to build. %s", r.Name, r.Failure.Reason)
	}
	s.config.Sandboxes.Define(r.TenantID, r.Name, recipe, warm)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.warm[r.TenantID] == nil {
		s.warm[r.TenantID] = map[string]int{}
	}
	s.warm[r.TenantID][r.Name] = max(*r.Definition.Warm, recipe.Warm)
}

// Warm is how many copies a tenant's templates keep ready.
func (s *Service) Warm(tenantID string) int { return s.warmWithout(tenantID, "") }

func (s *Service) warmWithout(tenantID, name string) (sum int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, count := range s.warm[tenantID] {
		sum += count
	}
	return sum - s.warm[tenantID][name]
}

func (s *Service) of(ctx context.Context, tenantID string) *gorm.DB {
	return s.config.DB.WithContext(ctx).Where("tenant_id = ?", tenantID)
}

func (s *Service) find(ctx context.Context, tenantID, name string) (row, error) {
	var found []row
	if tenants.CheckName("name", name) == nil {
		if err := s.of(ctx, tenantID).Where("name = ?", name).Find(&found).Error; err != nil {
			return row{}, err
		}
	}
	if len(found) == 0 {
		return row{}, fault.New(fault.NotFound, "template_not_found", "There is no template %.64q.", name)
	}
	return found[0], nil
}

// Get returns one, with the end of its newest build's log.
func (s *Service) Get(ctx context.Context, tenantID, name string) (Template, error) {
	r, err := s.find(ctx, tenantID, name)
	spares := s.config.Sandboxes.Spares(tenantID)
	s.mu.Lock()
	defer s.mu.Unlock()
	if running := s.running[tenantID]; running != nil && running.BuildID == r.BuildID && r.Status == spec.Building {
		r.Log = running.text()
	}
	return r.describe(spares), err
}

// List returns a tenant's by name, without their logs.
func (s *Service) List(ctx context.Context, tenantID string) (all []Template, err error) {
	var rows []row
	err = s.of(ctx, tenantID).Omit("log", "lock").Order("name").Find(&rows).Error
	spares := s.config.Sandboxes.Spares(tenantID)
	for _, r := range rows {
		all = append(all, r.describe(spares))
	}
	return all, err
}

// Put stores a definition and queues its build. Unless replace is set, its name must be new.
func (s *Service) Put(ctx context.Context, tenantID string, d Definition, replace bool) (_ Template, err error) {
	if err := cmp.Or(d.validate(), s.config.Permit(ctx, tenantID)); err != nil {
		return Template{}, err
	}
	if d.Limits, err = ondemand.WithDefaults(d.Limits, s.config.Sandboxes.DefaultLimits(tenantID)); err != nil {
		return Template{}, err
	}
	s.edits.Lock()
	defer s.edits.Unlock()
	var count int64
	r, err := s.find(ctx, tenantID, d.Name)
	switch {
	case err == nil && !replace:
		return Template{}, fault.New(fault.Conflict, "template_exists", "There is a template named %s already. Replace it with PUT /api/v1/templates/%[1]s.", d.Name)
	case fault.Is(err, fault.NotFound):
		r, err = row{TenantID: tenantID, Name: d.Name, CreatedAt: time.Now()}, s.of(ctx, tenantID).Model(&row{}).Count(&count).Error
	}
	if err == nil && count >= MaxTemplates {
		err = fault.New(fault.Conflict, "too_many_templates", "A tenant may have %d templates. Delete one first.", MaxTemplates)
	}
	if err = cmp.Or(err, s.fit(tenantID, &d)); err != nil {
		return Template{}, err
	}
	r.Definition, r.Lock = d, install.Lock{}
	if err := s.enqueue(ctx, &r); err != nil {
		return Template{}, err
	}
	s.abandon(tenantID, d.Name)
	s.announce(r, false)
	return r.describe(nil), nil
}

// fit holds a definition to the tenant's plan, and gives it a warm copy by default if that has room.
func (s *Service) fit(tenantID string, d *Definition) error {
	permit := func(warm int) error {
		return s.config.PermitSize(tenantID, s.Warm(tenantID), s.warmWithout(tenantID, d.Name)+warm, d.Limits.MemoryMB)
	}
	if d.Warm == nil {
		if d.Warm = new(1); permit(1) != nil {
			d.Warm = new(0)
		}
	}
	return permit(*d.Warm)
}

func (s *Service) enqueue(ctx context.Context, r *row) error {
	r.BuildID, r.Status, r.Failure, r.Log = rand.Text(), spec.Building, nil, ""
	return s.config.DB.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Save(r).Error; err != nil {
			return err
		}
		_, err := s.config.Jobs.Client.InsertTx(ctx, tx.Statement.ConnPool.(*sql.Tx), buildArgs{r.TenantID, r.Name, r.BuildID}, &river.InsertOpts{Queue: queue})
		return err
	})
}

// Delete leaves the template's sandboxes and their snapshots as they are.
func (s *Service) Delete(ctx context.Context, tenantID, name string) error {
	s.edits.Lock()
	defer s.edits.Unlock()
	r, err := s.find(ctx, tenantID, name)
	if err == nil {
		err = s.of(ctx, tenantID).Delete(&r).Error
	}
	if err != nil {
		return err
	}
	s.abandon(tenantID, name)
	s.config.Sandboxes.Undefine(tenantID, name)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.warm[tenantID], name)
	return nil
}

// DropTenant deletes a tenant's templates, and stops its build.
func (s *Service) DropTenant(ctx context.Context, tenantID string) error {
	all, err := s.List(ctx, tenantID)
	for _, t := range all {
		err = errors.Join(err, s.Delete(ctx, tenantID, t.Name))
	}
	return err
}

// AddLayers adds the layers of every template to those in use, which are by tenant.
func AddLayers(ctx context.Context, db *gorm.DB, inUse map[string][]string) error {
	var rows []row
	err := db.WithContext(ctx).Select("tenant_id", "built").Find(&rows).Error
	for _, r := range rows {
		if r.Built != nil {
			inUse[r.TenantID] = append(inUse[r.TenantID], r.Built.Installed.Layers()...)
		}
	}
	return err
}
