// Package routes is the table in which a call looks up its server. It answers from memory, only
// its Writer changes it, and an edit makes a new Route.
package routes

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/wildcard"
	"bulkhead/sandboxes/upstream"
	"bulkhead/servers/pins"
	"bulkhead/servers/scan"
)

// Route is what the gateway knows of a server.
type Route struct {
	TenantID string
	ServerID string
	Name     string
	// Version is the version that new sessions get, or 0 for none.
	Version int
	Driver  string
	// Isolation and Pins are that version's. Pins is nil while nothing serves.
	Isolation string
	Pins      *pins.Pins
	// Vouched are the tools that its publisher signed, if that version has a signature.
	Vouched pins.Vouched
	// Items says which definitions are accepted, and Enforces that the others are
	// withheld. DisabledTools is the definition's. Reviews counts the times that a person changed any of the three.
	Items         *pins.Items
	Enforces      bool
	DisabledTools []string
	Reviews       int
	// Blocks says which of its versions the operator has blocked, and Blocked that Version was one.
	Blocks  *Blocks
	Blocked bool
	// Previews are the published ports.
	Previews []int
	// Sampling and Private are the definition's.
	Sampling, Private bool
	// HasData says that the serving version has data folders.
	HasData bool
	// Connected names the secrets of that version whose values come from connecting, and Required those
	// of them that a caller can't do without.
	Connected, Required []string
	// Remote is the serving version's. ReachesInternet says that it is remote, or
	// is allowed any host.
	Remote, ReachesInternet bool
	// SleepAfter and IdleTimeout count from a sandbox's last request.
	SleepAfter  time.Duration
	IdleTimeout time.Duration
	CallTimeout time.Duration
	// StartTimeout is how long a new copy's start may hold up its calls, beside that. It is zero unless Version sets it.
	StartTimeout time.Duration
	// Deleted is closed when the server is deleted.
	Deleted <-chan struct{}
	// Endpoint is how to reach a copy of Version, and AnswerTimeout how long that may take over HTTP.
	Endpoint      upstream.Endpoint
	AnswerTimeout time.Duration
	// Offering is the version that the pool has, or is about to. It changes before the
	// pool does, and so before the next Route is published.
	Offering *atomic.Int64
}

// Superseded reports whether the pool may by now hand out another version than the route's.
func (r Route) Superseded() bool { return r.Offering.Load() != int64(r.Version) }

// Except starts a pattern of DisabledTools that switches tools on again.
const Except = "!"

// Disables reports whether a tool is switched off, which the last pattern that matches decides. A lenient
// server would take its name in any case, or with spaces around it, so only an exception must be exact.
func (r Route) Disables(tool string) bool {
	for _, pattern := range slices.Backward(r.DisabledTools) {
		if kept, isException := strings.CutPrefix(strings.TrimSpace(pattern), Except); isException {
			if wildcard.Match(kept, tool) {
				return false
			}
		} else if wildcard.Match(strings.ToLower(kept), strings.ToLower(strings.TrimSpace(tool))) {
			return true
		}
	}
	return false
}

// RunsCode reports whether a tool is flagged as running shell commands or code, in
// any definition of it that the server has presented. One that it has not
// presented is judged by its name.
func (r Route) RunsCode(tool string) bool {
	return r.Items.RunsCode(tool) || r.Pins.Digests(pins.Subject{Kind: pins.KindTool, Name: tool}) == nil && scan.NameRunsCode(tool)
}

// NotFound is the refusal of a server that a tenant doesn't have.
func NotFound(name string) error {
	return fault.New(fault.NotFound, "server_not_found", "There is no server named %.64q.", name)
}

// Blocks says which versions of one server hold a blocked package. It answers from memory,
// and is safe for concurrent use. Nil blocks nothing.
type Blocks struct {
	byVersion atomic.Pointer[map[int]*Block]
}

// Block is why one version may not run.
type Block struct {
	Refusal *fault.Error
	// Package is the name that was blocked, at Since.
	Package string
	Since   time.Time
}

// At returns a version's block, or nil.
func (b *Blocks) At(version int) *Block {
	if b != nil {
		if blocked := b.byVersion.Load(); blocked != nil {
			return (*blocked)[version]
		}
	}
	return nil
}

// Set replaces the blocks.
func (b *Blocks) Set(byVersion map[int]*Block) { b.byVersion.Store(&byVersion) }

// Of returns why a version may not run, or nil.
func (b *Blocks) Of(version int) error {
	if found := b.At(version); found != nil {
		return found.Refusal
	}
	return nil
}
