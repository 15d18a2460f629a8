package ondemand

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/netrule"
	"bulkhead/runtime/sandbox"
)

// State is where a sandbox is in its life.
type State string

// The states.
const (
	Running State = "running"
	Paused  State = "paused"
	Ended   State = "ended"
)

// BaseTemplate is Debian with Node, Python, git and curl.
const BaseTemplate = "base"

// Packages is the rule that allows the operator's npm and PyPI registries.
const Packages = "@packages"

// Limits on what may be asked for.
const (
	DefaultTTL   = 15 * time.Minute
	MaxTTL       = 30 * 24 * time.Hour
	MaxSandboxes = 1000
	MaxSnapshots = 200
	MaxCopies    = 16
	maxRules     = 1000
)

// Limits bound one sandbox.
type Limits = sandbox.Limits

// What a sandbox does when its TTL runs out.
const (
	Kill  = "kill"
	Pause = "pause"
)

// UsualLimits are those of a sandbox that names none, if its plan allows them.
var UsualLimits = Limits{MemoryMB: 1024, CPUs: 1, Processes: 1024, DiskMB: 2048}

// Caller is who asks.
type Caller struct {
	TenantID string
	// KeyID and KeyName are empty for a person.
	KeyID, KeyName string
	// OwnOnly hides all that other callers made.
	OwnOnly bool
	// PackagesOnly keeps it from allowing any other egress.
	PackagesOnly bool
	// NoSecrets keeps it from giving a sandbox any.
	NoSecrets bool
}

func (c Caller) sees(keyID string) bool { return !c.OwnOnly || c.KeyID == keyID }

// Sandbox describes one sandbox.
type Sandbox struct {
	ID       string `json:"id"`
	TenantID string `json:"-"`
	State    State  `json:"state"`
	Template string `json:"template"`
	// SnapshotID or ParentID is what it is a copy of, if anything.
	SnapshotID string `json:"snapshot_id,omitempty"`
	ParentID   string `json:"parent_id,omitempty"`
	Driver     string `json:"driver"`
	Limits     Limits `json:"limits" gorm:"serializer:json"`
	Egress     Egress `json:"egress" gorm:"serializer:json"`
	// BlockedHosts are the newest that it was refused since it last started or resumed.
	BlockedHosts []string   `json:"blocked_hosts,omitempty" gorm:"-"`
	KeyID        string     `json:"key_id"`
	KeyName      string     `json:"key_name"`
	CreatedAt    time.Time  `json:"created_at"`
	ExpiresAt    time.Time  `json:"expires_at"`
	EndedAt      *time.Time `json:"ended_at,omitempty"`
	EndReason    string     `json:"end_reason,omitempty"`

	Metadata map[string]string `json:"metadata" gorm:"serializer:json"`
	Secrets  []Binding         `json:"secrets" gorm:"serializer:json"`
	// With OnTTL set to Pause, it gets TTLSeconds again each time that it resumes.
	OnTTL      string `json:"on_ttl" gorm:"column:on_ttl"`
	TTLSeconds int    `json:"-"`
	Setup      Setup  `json:"-" gorm:"serializer:json"`

	// Rules lack the credentials, which follow the secrets as they are now.
	Rules   sandbox.Egress `json:"-" gorm:"serializer:json"`
	StateID string         `json:"-"`
	Receipt `json:"-"`
}

// TableName names the record's table for GORM.
func (Sandbox) TableName() string { return "api_sandboxes" }

// HasMetadata reports whether it has each of some keys, with that value.
func (s Sandbox) HasMetadata(wanted map[string]string) bool {
	for key, value := range wanted {
		if own, has := s.Metadata[key]; !has || own != value {
			return false
		}
	}
	return true
}

// Egress is what a sandbox may reach. Block wins.
type Egress struct {
	// Default is "deny", or "allow" for any public host.
	Default string   `json:"default"`
	Allow   []string `json:"allow"`
	Block   []string `json:"block"`
}

// resolve checks egress, and returns it complete and as the runtime takes it.
func (s *Service) resolve(ctx context.Context, by Caller, e Egress) (_ Egress, rules sandbox.Egress, err error) {
	e = Egress{cmp.Or(e.Default, "deny"), append([]string{}, e.Allow...), append([]string{}, e.Block...)}
	rules = sandbox.Egress{Allow: slices.DeleteFunc(slices.Clone(e.Allow), func(rule string) bool { return rule == Packages }), Block: e.Block}
	switch {
	case e.Default == "allow":
		rules.Allow = append(rules.Allow, "*:*")
	case e.Default != "deny":
		return e, rules, fault.BadField("default", `default must be "deny" or "allow".`)
	}
	if len(e.Allow) > maxRules || len(e.Block) > maxRules {
		return e, rules, fault.BadField("allow", "Each list may have at most %d rules.", maxRules)
	}
	for i, rule := range e.Allow {
		if _, err := netrule.Parse(rule); err != nil && rule != Packages {
			return e, rules, fault.BadField(fmt.Sprint("allow.", i), "The rule %.300q %v.", rule, err)
		}
	}
	for i, rule := range e.Block {
		if _, err := netrule.ParseBlock(rule); err != nil {
			return e, rules, fault.BadField(fmt.Sprint("block.", i), "The rule %.300q %v.", rule, err)
		}
	}
	if by.PackagesOnly && len(rules.Allow) > 0 {
		return e, rules, fault.New(fault.Forbidden, "scope_required", "This key may allow only %s. Other hosts need the scope sandbox:egress.", Packages)
	}
	if slices.Contains(e.Allow, Packages) {
		rules.Registries, err = s.config.Packages.Hosts(ctx, by.TenantID)
	}
	return e, rules, err
}

// WithDefaults checks the limits that are given, and fills in the others.
func WithDefaults(l, defaults Limits) (Limits, error) {
	l = Limits{
		MemoryMB: cmp.Or(l.MemoryMB, defaults.MemoryMB), CPUs: cmp.Or(l.CPUs, defaults.CPUs),
		Processes: cmp.Or(l.Processes, defaults.Processes), DiskMB: cmp.Or(l.DiskMB, defaults.DiskMB),
	}
	for _, bound := range []struct {
		name               string
		value, least, most float64
	}{{"memory_mb", float64(l.MemoryMB), minMemoryMB, 65536}, {"cpus", l.CPUs, 0.1, 64}, {"processes", float64(l.Processes), 16, 8192}, {"disk_mb", float64(l.DiskMB), 8, 65536}} {
		if bound.value < bound.least || bound.value > bound.most {
			return l, fault.BadField("limits."+bound.name, "limits.%s must be between %v and %v.", bound.name, bound.least, bound.most)
		}
	}
	return l, nil
}

// lifetime checks a TTL. With none, it returns otherwise.
func lifetime(seconds *int, otherwise time.Duration) (time.Duration, error) {
	if seconds == nil {
		return otherwise, nil
	}
	if *seconds < 1 || *seconds > int(MaxTTL.Seconds()) {
		return 0, fault.BadField("ttl_seconds", "ttl_seconds must be between 1 and %d, which is 30 days.", int(MaxTTL.Seconds()))
	}
	return time.Duration(*seconds) * time.Second, nil
}

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
