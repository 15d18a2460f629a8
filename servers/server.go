package servers

import (
	"strings"
	"time"

	"bulkhead/servers/binding"
	"bulkhead/servers/build"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
)

// Server is a definition and what came of it.
type Server struct {
	ID string `json:"id"`
	spec.Definition
	Status spec.Status `json:"status"`
	// Error says why the status is Failed or Quarantined, and which version still serves.
	Error string `json:"error,omitempty"`
	// Blocked says why the operator has stopped the serving version.
	Blocked string `json:"blocked,omitempty"`
	// Stderr is the end of what the failed install or server wrote.
	Stderr string `json:"stderr,omitempty"`
	// BlockedHosts are the hosts that the failed build was refused.
	BlockedHosts []string `json:"blocked_hosts,omitempty"`
	// Warnings are about the definition, such as a package's name that may be a typo.
	Warnings []string `json:"warnings,omitempty"`
	// MissingSecrets are required by the newest version, and not stored.
	MissingSecrets []string `json:"missing_secrets,omitempty"`
	// Connects are the secrets of that version that each caller connects, or an admin once for all.
	Connects []string `json:"connects,omitempty"`
	// Driver is the one that its next sandbox gets, or is empty if none is strong enough.
	Driver string `json:"driver"`

	// Version counts the edits that needed a build, from 1.
	Version int `json:"version"`
	// ServingVersion is the version that new sessions get, or 0 for none.
	ServingVersion int `json:"serving_version"`
	// ResolvedVersion is the locked version of a registry's package.
	ResolvedVersion string `json:"resolved_version,omitempty"`
	// PublishedVersion is the operator's number for the newest version of a published source.
	PublishedVersion int `json:"published_version,omitempty"`
	// WaitingChanges counts the new and changed definitions that no person has accepted.
	WaitingChanges int `json:"waiting_changes"`
	// DataUsage is left out while the server has no data folder.
	DataUsage spec.DataUsage `json:"data_usage,omitzero"`

	// Inspection describes the serving version.
	build.Inspection
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

// flag adds what the server's Items know.
func (s *Server) flag(route routes.Route) {
	if found := route.Blocks.At(route.Version); found != nil {
		s.Blocked = found.Refusal.Message
	}
	s.WaitingChanges = route.Items.CountWaiting()
	for i, tool := range s.Tools {
		subject := pins.Subject{Kind: pins.KindTool, Name: tool.Name}
		s.Tools[i].RunsCode = route.RunsCode(tool.Name)
		s.Tools[i].Withheld = route.Enforces && (route.Items.Disputes(subject, route.Version) || !route.Items.Accepts(route.Pins.Digests(subject)...))
	}
}

// Package is one locked package of a server's dependency tree.
type Package struct {
	// Kind is "deb" for a Debian package, "conda" for a part of its own Python, "git" for a repository at a commit, and otherwise empty.
	Kind    string `json:"kind,omitempty"`
	Name    string `json:"name"`
	Version string `json:"version"`
	// Hash is npm's integrity string, or "sha256:" and hex digits. A package
	// that is bundled inside another has none of its own.
	Hash string `json:"hash"`
}

// PoolStatus is the size and the state of one server's pool.
type PoolStatus struct {
	Server string `json:"server"`
	spec.Pool
	// Serving is false while the server has no version to make copies of.
	Serving  bool `json:"serving"`
	Spare    int  `json:"spare"`
	Starting int  `json:"starting"`
	InUse    int  `json:"in_use"`
	// Extra is how many spares it keeps beyond Warm, because a recent burst of sessions needed them.
	Extra int `json:"extra"`
	// Hits and Misses count the sessions that did and didn't find a spare
	// since Bulkhead started.
	Hits   uint64 `json:"hits"`
	Misses uint64 `json:"misses"`
	// Dormant says that the pool has shrunk to Min for lack of use.
	Dormant  bool   `json:"dormant"`
	MemoryMB int    `json:"memory_mb"`
	Error    string `json:"error,omitempty"`
}

// AwaitsConnection reports whether its newest build failed only because nobody had connected a secret.
func (s Server) AwaitsConnection() bool {
	return s.Status == spec.Failed && strings.HasPrefix(s.Error, binding.AwaitsPrefix)
}
