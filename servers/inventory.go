package servers

import (
	"context"
	"database/sql"
	"time"

	"github.com/riverqueue/river"
	"gorm.io/gorm"

	"bulkhead/servers/install"
	"bulkhead/servers/inventory"
)

const (
	// factsLast is how long a registry's word on a package is kept before it is asked again.
	factsLast  = 24 * time.Hour
	checkQueue = "checks"
)

type checkArgs struct {
	Since time.Time `json:"since"`
}

func (checkArgs) Kind() string { return "catalog.check" }

func (checkArgs) InsertOpts() river.InsertOpts {
	return river.InsertOpts{Queue: checkQueue, MaxAttempts: 3}
}

// Inventory is the packages of every tenant's servers, and what their registries say of them.
type Inventory struct {
	Computers inventory.Computers
	db        *gorm.DB
	installer *install.Installer
	jobs      *river.Client[*sql.Tx]
}

func (s *Inventory) workCheck(ctx context.Context, job *river.Job[checkArgs]) error {
	return inventory.Check(ctx, s.db, s.installer.Release, job.Args.Since)
}

// CheckStale queues a check of the packages that their registries were not asked about for a day.
func (s *Inventory) CheckStale(ctx context.Context) error {
	_, err := s.jobs.Insert(ctx, checkArgs{Since: time.Now().Add(-factsLast)}, nil)
	return err
}

// CheckReleases queues a check of every package with its registry.
func (s *Inventory) CheckReleases(ctx context.Context) error {
	_, err := s.jobs.Insert(ctx, checkArgs{Since: time.Now()}, nil)
	return err
}

// CheckingReleases reports whether one is queued or running.
func (s *Inventory) CheckingReleases(ctx context.Context) (checking bool, err error) {
	err = s.db.WithContext(ctx).Raw(`SELECT EXISTS (SELECT FROM river_job WHERE kind = ? AND state IN ('available', 'running'))`, checkArgs{}.Kind()).Scan(&checking).Error
	return checking, err
}

// Read is for the operator: it covers every tenant.
func (s *Inventory) Read(ctx context.Context) (inventory.Inventory, error) {
	return inventory.Read(ctx, s.db)
}

// AcknowledgeMaintainers takes a package's present maintainers as the known ones.
func (s *Inventory) AcknowledgeMaintainers(ctx context.Context, key inventory.Key) error {
	return inventory.Acknowledge(ctx, s.db, key)
}
