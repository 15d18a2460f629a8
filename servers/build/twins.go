package build

import (
	"context"
	"errors"
	"time"

	"bulkhead/internal/jsondoc"
	"bulkhead/servers/install"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// A twin is another source of the same tenant's, of the same package, that has worked. What was made for it
// is used again only where neither its server's settings nor any package's code can have had a part in that.
const (
	// twinLockLife is how long a twin's lock stands for what resolving the same version would give.
	twinLockLife = 24 * time.Hour
	maxTwins     = 20
)

// installedFunc is install.Request's Installed.
type installedFunc = func(install.Lock) (install.Result, bool)

type twin struct {
	lock      install.Lock
	installed install.Result
}

// isPlain reports whether a recipe's lock and layer follow from its package alone.
func isPlain(r spec.Recipe, lock install.Lock) bool {
	return (r.Type == spec.SourceNPM || r.Type == spec.SourcePyPI) && r.Build.IsZero() && !lock.Compiler
}

// twinsOf returns those of a plain recipe, newest first.
func (s *Builder) twinsOf(ctx context.Context, own *store.SourceRow, r spec.Recipe) (twins []twin, _ error) {
	var rows []store.SourceRow
	err := s.Store.Of(ctx, own.TenantID).Select("summary", "lock", "install").
		Where("id <> ? AND published_id IS NULL AND position(convert_to(?, 'UTF8') IN summary) > 0", own.ID, `"package":`+string(jsondoc.Encode(r.Package))).
		Where("EXISTS (SELECT FROM server_versions v WHERE v.tenant_id = server_sources.tenant_id AND v.source_id = server_sources.id AND v.served)").
		Order("id DESC").Limit(maxTwins).Find(&rows).Error
	for _, row := range rows {
		var theirs spec.Recipe
		var t twin
		err = errors.Join(err, jsondoc.Decode(row.Summary, &theirs), jsondoc.Decode(row.Lock, &t.lock), jsondoc.Decode(row.Install, &t.installed))
		if theirs.Version = r.Version; isPlain(theirs, t.lock) && (spec.Recipe{Source: theirs.Source}).SameAs(spec.Recipe{Source: r.Source}) {
			twins = append(twins, t)
		}
	}
	return twins, err
}

// borrow gives a source that names an exact version the lock of a twin, and returns what finds a twin's
// install of a lock. A rebuild borrows nothing.
func (s *Builder) borrow(ctx context.Context, build *Run, row *store.SourceRow, r spec.Recipe, locker *install.Locker) (installedFunc, error) {
	if build.Row.Reinstall || !isPlain(r, locker.Lock) {
		return nil, nil
	}
	twins, err := s.twinsOf(ctx, row, r)
	for _, t := range twins {
		if err == nil && locker.Source() == nil && t.lock.Version == r.Version && time.Since(t.lock.ResolvedAt) < twinLockLife {
			build.Log.Step("This version was resolved at %s for another server, so that lock is used", t.lock.ResolvedAt.Format("2006-01-02 15:04 MST"))
			t.lock.Provenance = nil // It is checked again.
			err = locker.SaveSource(t.lock)
		}
	}
	return func(lock install.Lock) (install.Result, bool) {
		for _, t := range twins {
			t.installed.MountsLayer, t.installed.Mounts = "", nil
			if t.installed.Inert && t.lock.SameAs(lock) && s.Installer.Usable(row.TenantID, t.installed) {
				build.Log.Step("Another server has an install of the same lock that ran no script, so that is used")
				return t.installed, true
			}
		}
		return install.Result{}, false
	}, err
}
