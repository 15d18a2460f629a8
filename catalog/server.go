package catalog

import (
	"encoding/json"
	"time"
)

// Status is the state of a server's newest version.
type Status string

// The statuses. An older version may go on serving under any but Ready.
const (
	Building Status = "building"
	Ready    Status = "ready"
	Failed   Status = "failed"
	// Quarantined is a version that works, and waits for a person: the scanner found
	// something, or it changes definitions that clients use.
	Quarantined Status = "quarantined"
)

// Server is a definition and what came of it.
type Server struct {
	ID string `json:"id"`
	Definition
	Status Status `json:"status"`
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
	Driver         string   `json:"driver"`

	// Version counts the edits that needed a build, from 1.
	Version int `json:"version"`
	// ServingVersion is the version that new sessions get, or 0 for none.
	ServingVersion int `json:"serving_version"`
	// ResolvedVersion is the locked version of an npm or PyPI package.
	ResolvedVersion string `json:"resolved_version,omitempty"`
	// WaitingChanges counts the new and changed definitions that no person has accepted.
	WaitingChanges int `json:"waiting_changes"`
	// DataUsage is left out while the server has no data folder.
	DataUsage DataUsage `json:"data_usage,omitzero"`

	// Inspection describes the serving version.
	Inspection
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

// Inspection is what a build learned about a version. The server wrote most of
// it, so it is shown only as text.
type Inspection struct {
	// SnapshotTaken is SnapshotAfterStart or SnapshotBeforeStart.
	SnapshotTaken string `json:"snapshot_taken,omitempty"`
	// SnapshotReason says why SnapshotAuto took the snapshot before the start or partway
	// through it, in words that follow "because".
	SnapshotReason string `json:"snapshot_reason,omitempty"`

	ServerInfo      ServerInfo        `json:"server_info,omitzero"`
	ProtocolVersion string            `json:"protocol_version,omitempty"`
	Instructions    string            `json:"instructions,omitempty"`
	Tools           []Tool            `json:"tools"`
	Prompts         []json.RawMessage `json:"prompts,omitempty"`
	Resources       []json.RawMessage `json:"resources,omitempty"`
}

// ServerInfo is what a server calls itself.
type ServerInfo struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// Tool is one of a server's tools. Its field names are MCP's.
type Tool struct {
	Name         string          `json:"name"`
	Title        string          `json:"title,omitempty"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"inputSchema,omitempty"`
	OutputSchema json.RawMessage `json:"outputSchema,omitempty"`
	Annotations  json.RawMessage `json:"annotations,omitempty"`

	// These two are Bulkhead's, whatever the server says.
	RunsCode bool `json:"runs_code,omitempty"`
	Withheld bool `json:"withheld,omitempty"`
}

// flag adds what the server's Items know.
func (s *Server) flag(route Route) {
	if found := route.Blocks.of(route.Version); found != nil {
		s.Blocked = found.refusal.Message
	}
	s.WaitingChanges = route.Items.countWaiting()
	for i, tool := range s.Tools {
		subject := Subject{KindTool, tool.Name}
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
	Pool
	// Serving is false while the server has no version to make copies of.
	Serving  bool `json:"serving"`
	Spare    int  `json:"spare"`
	Starting int  `json:"starting"`
	InUse    int  `json:"in_use"`
	// Hits and Misses count the sessions that did and didn't find a spare
	// since Bulkhead started.
	Hits   uint64 `json:"hits"`
	Misses uint64 `json:"misses"`
	// Dormant says that the pool has shrunk to Min for lack of use.
	Dormant  bool   `json:"dormant"`
	MemoryMB int    `json:"memory_mb"`
	Error    string `json:"error,omitempty"`
}

// LogChunk is a stretch of the log of a server's newest build.
type LogChunk struct {
	// Build identifies the build. Offsets start again from 0 when it changes.
	Build int64  `json:"build"`
	Text  string `json:"text"`
	// Offset is where Text starts. It is past the offset asked for when the
	// log outgrew its limit and lost its beginning.
	Offset int64 `json:"offset"`
	// Next is the offset to ask for next.
	Next int64 `json:"next_offset"`
	// Done says that the build is over and nothing follows Text.
	Done bool `json:"done"`
}
