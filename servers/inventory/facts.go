package inventory

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"bulkhead/internal/plaintext"
	"bulkhead/servers/install"
)

const (
	checksAtOnce = 4
	checkTimeout = time.Minute
)

// Facts are what a package's registry last said.
type Facts struct {
	// Newer is the latest release, if that is later than this version.
	Newer string `json:"newer_release,omitempty"`
	// These compare the maintainers with those at this version's first check.
	MaintainersAdded   []string   `json:"maintainers_added,omitempty"`
	MaintainersRemoved []string   `json:"maintainers_removed,omitempty"`
	CheckedAt          *time.Time `json:"checked_at,omitempty"`
	// CheckFailure says why the last check left the rest as it was.
	CheckFailure string `json:"check_failure,omitempty"`
}

// MaintainersChanged reports whether any came or went.
func (f Facts) MaintainersChanged() bool {
	return len(f.MaintainersAdded)+len(f.MaintainersRemoved) > 0
}

type factsRow struct {
	Key
	Latest, Failure    string
	Known, Maintainers []string `gorm:"serializer:json"`
	CheckedAt          time.Time
}

func (factsRow) TableName() string { return "package_facts" }

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

func (row factsRow) facts() Facts {
	f := Facts{MaintainersAdded: without(row.Maintainers, row.Known), MaintainersRemoved: without(row.Known, row.Maintainers), CheckedAt: &row.CheckedAt, CheckFailure: row.Failure}
	if install.IsNewer(row.Ecosystem, row.Latest, row.Version) {
		f.Newer = row.Latest
	}
	return f
}

// Asker asks a registry about a package, on behalf of a tenant that has it.
type Asker func(ctx context.Context, tenantID, ecosystem, name string) (install.Release, error)

// Check asks about each npm and PyPI package that was last checked before since.
func Check(ctx context.Context, db *gorm.DB, ask Asker, since time.Time) error {
	all, err := Read(ctx, db)
	if err != nil {
		return err
	}
	due := map[Key][]Package{}
	for _, p := range all.Packages {
		if (p.Ecosystem == NPM || p.Ecosystem == PyPI) && !p.private && (p.CheckedAt == nil || p.CheckedAt.Before(since)) {
			name := Key{Ecosystem: p.Ecosystem, Name: p.Name}
			due[name] = append(due[name], p)
		}
	}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(checksAtOnce)
	for name, versions := range due {
		checks.Go(func() error {
			asking, cancel := context.WithTimeout(ctx, checkTimeout)
			defer cancel()
			release, failure := ask(asking, versions[0].Uses[0].TenantID, name.Ecosystem, name.Name)
			for _, p := range versions {
				if err := store(db.WithContext(ctx), p.Key, release, failure); err != nil {
					return fmt.Errorf("store what the registry said of %s: %w", name.Spec(), err)
				}
			}
			return nil
		})
	}
	return checks.Wait()
}

// store keeps the earlier answer where the registry gave none.
func store(db *gorm.DB, key Key, release install.Release, failure error) error {
	why := ""
	if failure != nil {
		why = plaintext.Head(failure.Error(), 300)
	}
	maintainers, _ := json.Marshal(append([]string{}, release.Maintainers...)) // Plain data.
	return db.Exec(`INSERT INTO package_facts AS old VALUES (?, ?, ?, ?, ?, ?, ?, now()) ON CONFLICT (ecosystem, name, version) DO UPDATE SET
		latest = coalesce(nullif(excluded.latest, ''), old.latest), known = coalesce(nullif(old.known, '[]'), excluded.known),
		maintainers = coalesce(nullif(excluded.maintainers, '[]'), old.maintainers), failure = excluded.failure, checked_at = now()`,
		key.Ecosystem, key.Name, key.Version, release.Latest, string(maintainers), string(maintainers), why).Error
}

// Acknowledge takes a package's present maintainers as the known ones.
func Acknowledge(ctx context.Context, db *gorm.DB, key Key) error {
	return db.WithContext(ctx).Exec(`UPDATE package_facts SET known = maintainers WHERE ecosystem = ? AND name = ?`, key.Ecosystem, key.Name).Error
}
