package catalog

import (
	"context"
	"time"

	"github.com/riverqueue/river"

	"bulkhead/catalog/inventory"
)

const (
	// Each checkInterval, the registries are asked about what they were not within factsLast.
	checkInterval, factsLast = time.Hour, 24 * time.Hour
	checkQueue               = "checks"
)

type checkArgs struct {
	// Since is zero for the periodic check.
	Since time.Time `json:"since"`
}

func (checkArgs) Kind() string { return "catalog.check" }

func (checkArgs) InsertOpts() river.InsertOpts {
	return river.InsertOpts{Queue: checkQueue, MaxAttempts: 3}
}

func (s *Service) workCheck(ctx context.Context, job *river.Job[checkArgs]) error {
	since := job.Args.Since
	if since.IsZero() {
		since = time.Now().Add(-factsLast)
	}
	return inventory.Check(ctx, s.db, s.installer.Release, since)
}

// CheckReleases queues a check of every package with its registry.
func (s *Service) CheckReleases(ctx context.Context) error {
	_, err := s.jobs.Insert(ctx, checkArgs{Since: time.Now()}, nil)
	return err
}

// CheckingReleases reports whether one is queued or running.
func (s *Service) CheckingReleases(ctx context.Context) (checking bool, err error) {
	err = s.db.WithContext(ctx).Raw(`SELECT EXISTS (SELECT FROM river_job WHERE kind = ? AND state IN ('available', 'running'))`, checkArgs{}.Kind()).Scan(&checking).Error
	return checking, err
}

// Inventory is for the operator: it covers every tenant.
func (s *Service) Inventory(ctx context.Context) (inventory.Inventory, error) {
	return inventory.Read(ctx, s.db)
}

// AcknowledgeMaintainers takes a package's present maintainers as the known ones.
func (s *Service) AcknowledgeMaintainers(ctx context.Context, key inventory.Key) error {
	return inventory.Acknowledge(ctx, s.db, key)
}
