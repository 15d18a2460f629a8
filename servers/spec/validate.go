package spec

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/toolname"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/upstream"
	"bulkhead/tenants"
)

// The limits of a definition.
const (
	MaxWarm         = 32
	MaxStartSeconds = 600

	maxFiles      = 10_000
	maxFilesBytes = 64 << 20
	maxPathBytes  = 1024
	maxListItems  = 256
	maxValueBytes = 64 << 10
	maxListBytes  = 256 << 10
)

var envName = regexp.MustCompile(`^[A-Za-z_][\w.-]{0,254}$`)

// Validate returns a fault that names the first field in error.
func (d Definition) Validate() error {
	if err := tenants.CheckName("name", d.Name); err != nil {
		return err
	}
	for _, err := range []error{d.Source.Validate(), d.validatePublished(), checkList("args", d.Args), checkEnv("env", d.Env), d.validateTransport(), d.validateRemote(), d.validateWasm(), d.validateBoundary(), d.validateData(), d.validatePreviews(), d.validateDisabledTools(), d.Egress.validate(), d.validateSecrets(), d.validateBuild(), d.validateMounts()} {
		if err != nil {
			return err
		}
	}
	if !slices.Contains([]string{IsolationCall, IsolationSession, IsolationKey, IsolationPerson, IsolationTenant}, d.Isolation) {
		return fault.BadField("isolation", `isolation must be "call", "session", "key", "person" or "tenant".`)
	}
	if d.Snapshot != SnapshotAuto && d.Snapshot != SnapshotBeforeStart {
		return fault.BadField("snapshot", "snapshot must be %q or %q.", SnapshotAuto, SnapshotBeforeStart)
	}
	if d.Pinning != PinningEnforce && d.Pinning != PinningReport {
		return fault.BadField("pinning", "pinning must be %q or %q.", PinningEnforce, PinningReport)
	}
	if _, err := d.SignedTools.Verify(); err != nil {
		return err
	}
	if d.SignedTools != nil && d.Pinning != PinningEnforce {
		return fault.BadField("pinning", "A server with signed_tools is held to them, so pinning must be %q.", PinningEnforce)
	}
	for _, r := range []struct {
		field            string
		value, low, high int
	}{
		{"pool.warm", d.Pool.Warm, 0, MaxWarm},
		{"pool.min", d.Pool.Min, 0, MaxWarm},
		{"limits.memory_mb", d.Limits.MemoryMB, minMemoryMB, 64 << 10},
		{"limits.processes", d.Limits.Processes, 16, 8192},
		{"limits.disk_mb", d.Limits.DiskMB, 8, 64 << 10},
		{"timeouts.sleep_seconds", d.Timeouts.SleepSeconds, 1, 90 * 24 * 3600},
		{"timeouts.idle_seconds", d.Timeouts.IdleSeconds, 1, 90 * 24 * 3600},
		{"timeouts.call_seconds", d.Timeouts.CallSeconds, 1, 24 * 3600},
		{"timeouts.start_seconds", cmp.Or(d.Timeouts.StartSeconds, 1), 1, MaxStartSeconds},
	} {
		if r.value < r.low || r.value > r.high {
			return fault.BadField(r.field, "%s must be between %d and %d, not %d.", r.field, r.low, r.high, r.value)
		}
	}
	if inRange := d.Limits.CPUs >= 0.1 && d.Limits.CPUs <= 64; !inRange {
		return fault.BadField("limits.cpus", "limits.cpus must be between 0.1 and 64, not %g.", d.Limits.CPUs)
	}
	if d.Pool.Min > d.Pool.Warm {
		return fault.BadField("pool.min", "pool.min (%d) can't be more than pool.warm (%d).", d.Pool.Min, d.Pool.Warm)
	}
	return nil
}

func checkSourceType(kind string) error {
	if sourceFields[kind] == nil {
		return fault.BadField("source.type", `source.type must be "npm", "pypi", "go", "cargo", "git", "oci", "mcpb", "wasm", "files", "snapshot", "remote" or "published".`)
	}
	return nil
}

// Validate is the part of a definition's check that is about its source.
func (s Source) Validate() error {
	if err := cmp.Or(checkSourceType(s.Type), s.checkFields()); err != nil {
		return err
	}
	switch s.Type {
	case SourceRemote:
		return s.validateRemote()
	case SourcePublished:
		return s.validatePublished()
	case SourceSnapshot:
		return s.validateSnapshot()
	case SourceFiles:
		return s.validateFiles()
	case SourceGit:
		return s.validateGit()
	case SourceOCI:
		return s.validateImage()
	case SourceWasm:
		return s.validateWasm()
	case SourceMCPB:
		return s.validateBundle()
	}
	return s.validatePackage()
}

func (s Source) validateFiles() error {
	switch {
	case s.Runtime != sandbox.Node && s.Runtime != sandbox.Python && s.Runtime != sandbox.Binary:
		return fault.BadField("source.runtime", `source.runtime must be "node", "python" or "binary".`)
	case len(s.Command) == 0 || s.Command[0] == "":
		return fault.BadField("source.command", `source.command must say how to start the server, such as ["node", "server.js"].`)
	}
	if err := checkList("source.command", s.Command); err != nil {
		return err
	}
	_, err := s.Contents()
	return err
}

func checkEnv(field string, env map[string]string) error {
	pairs := make([]string, 0, len(env))
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !envName.MatchString(name) {
			return fault.BadField(field, "%.200q is not a variable name. Use letters, digits and underscores, and don't start with a digit.", name)
		}
		pairs = append(pairs, name+"="+env[name])
	}
	return checkList(field, pairs)
}

// checkList checks strings that end up in an execve call.
func checkList(field string, values []string) error {
	total := 0
	for _, value := range values {
		if !plaintext.IsText(value) || len(value) > maxValueBytes {
			return fault.BadField(field, "Each entry of %s must be UTF-8 text with no NUL, in at most %d KiB.", field, maxValueBytes>>10)
		}
		total += len(value)
	}
	if len(values) > maxListItems || total > maxListBytes {
		return fault.BadField(field, "%s may have at most %d entries and %d KiB in all.", field, maxListItems, maxListBytes>>10)
	}
	return nil
}

func (d Definition) validateDisabledTools() error {
	if len(d.DisabledTools) > tenants.MaxPatterns {
		return fault.BadField("disabled_tools", "A list may have up to %d patterns.", tenants.MaxPatterns)
	}
	for i, pattern := range d.DisabledTools {
		switch field := fmt.Sprint("disabled_tools.", i); {
		case strings.TrimSpace(pattern) == "" || len(pattern) > tenants.MaxPatternBytes || !plaintext.IsText(pattern) || strings.ContainsAny(pattern, "\r\n"):
			return fault.BadField(field, "A pattern is one line of 1 to %d bytes, such as delete_*.", tenants.MaxPatternBytes)
		case strings.HasPrefix(pattern, d.Name+toolname.Separator):
			return fault.BadField(field, "Write the tool as its server names it, without %s%s in front.", d.Name, toolname.Separator)
		}
	}
	return nil
}

const maxPreviews = 32

func (d Definition) validatePreviews() error {
	if len(d.Previews) > maxPreviews {
		return fault.BadField("previews", "A server may publish at most %d ports.", maxPreviews)
	}
	for i, port := range d.Previews {
		switch field := fmt.Sprint("previews.", i); {
		case d.Source.Type == SourceRemote:
			return fault.BadField("previews", "A remote server has no sandbox to preview.")
		case port < 1 || port > 65535:
			return fault.BadField(field, "A port is a number from 1 to 65535.")
		case port == d.Transport.Port:
			return fault.BadField(field, upstream.MCPPortRefusal, port)
		}
	}
	return nil
}
