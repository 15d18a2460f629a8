package api

import (
	"net/http"
	"slices"
	"strconv"

	"bulkhead/internal/fault"
	"bulkhead/servers"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// Versions serves a server's history and what waits for review. It has no way to accept
// that: an agent that holds an admin key can be talked into anything.
type Versions struct {
	editor     *servers.Editor
	reader     *servers.Reader
	reviews    *servers.Reviews
	serversAPI Servers
}

// NewVersions takes its services from cfg.
func NewVersions(cfg site.Config) Versions {
	return Versions{cfg.Servers.Editor, cfg.Servers.Reader, cfg.Servers.Reviews, Servers{cfg.Servers.Builds, cfg.Catalog, cfg.Servers.Editor, cfg.Servers.Live, cfg.Servers.Reader, cfg.Sandboxes, cfg.Servers.Traffic}}
}

func (h Versions) listChanges(v *visit.Visit) error {
	return v.Answer(whole(h.reviews.Changes(v.Context(), v.TenantID(), v.Params("server"))))
}

func (h Versions) listVersions(v *visit.Visit) error {
	return v.Answer(whole(h.reader.Versions(v.Context(), v.TenantID(), v.Params("server"))))
}

func versionNumber(field, text string) (int, error) {
	number, err := strconv.Atoi(text)
	if err != nil || number < 0 {
		return 0, fault.BadField(field, "%s must be a version's number.", field)
	}
	return number, nil
}

// Diff compares the route's version with ?from=, or else with the one kept before it.
func (h Versions) Diff(v *visit.Visit, versions []servers.Version, version string) (diff servers.VersionDiff, err error) {
	to, err := versionNumber("version", version)
	if err != nil {
		return diff, err
	}
	from := 0
	for _, kept := range versions {
		if kept.Number < to {
			from = max(from, kept.Number)
		}
	}
	if from, err = versionNumber("from", v.Query("from", strconv.Itoa(from))); err != nil {
		return diff, err
	}
	if slices.ContainsFunc(versions, servers.Version.HasFiles) {
		release, err := v.QueueDownload()
		if err != nil {
			return diff, err
		}
		defer release()
		if err := v.Reserve(0); err != nil {
			return diff, err
		}
	}
	return h.reader.Diff(v.Context(), v.TenantID(), v.Params("server"), from, to)
}

func (h Versions) versionDiff(v *visit.Visit) error {
	versions, err := h.reader.Versions(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return err
	}
	return v.Answer(h.Diff(v, versions, v.Params("version")))
}

// RolledBack rolls the route's server back to the route's version.
func (h Versions) RolledBack(v *visit.Visit) (*servers.Server, error) {
	number, err := versionNumber("version", v.Params("version"))
	if err == nil {
		err = v.Reserve(0)
	}
	if err != nil {
		return nil, err
	}
	return h.editor.Rollback(v.Context(), v.TenantID(), v.Params("server"), number)
}

func (h Versions) rollback(v *visit.Visit) error {
	server, err := h.RolledBack(v)
	if err != nil {
		return err
	}
	return v.Status(http.StatusAccepted).JSON(h.serversAPI.describeServer(v, *server))
}
