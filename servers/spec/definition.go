// Package spec is what a tenant says about a server: the definition, its defaults, its checks and
// its patches. It stores nothing, and a definition that is refused has its field named.
package spec

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/pins"
)

// The source types.
const (
	SourceNPM    = "npm"
	SourcePyPI   = "pypi"
	SourceGo     = "go"
	SourceCargo  = "cargo"
	SourceFiles  = "files"
	SourceRemote = "remote"
	SourceOCI    = "oci"
	SourceMCPB   = "mcpb"
)

// The moments at which a server's snapshot can be taken.
const (
	SnapshotAuto        = "auto"
	SnapshotBeforeStart = "before-start"
	// SnapshotAfterStart is only ever an outcome of SnapshotAuto.
	SnapshotAfterStart = "after-start"
)

// The isolation modes, each named for what gets a sandbox of its own.
const (
	IsolationCall    = "call"
	IsolationSession = "session"
	IsolationKey     = "key"
	IsolationPerson  = "person"
	IsolationTenant  = "tenant"
)

// MaxDefinitionBytes bounds a definition's JSON: 64 MiB of files in base64,
// with room for the rest.
const MaxDefinitionBytes = 96 << 20

// Definition is what a tenant says about a server. Start from NewDefinition or
// ParseDefinition, which fill in the defaults.
type Definition struct {
	Name      string            `json:"name"`
	Source    Source            `json:"source"`
	Build     Build             `json:"build,omitzero"`
	Mounts    []Mount           `json:"mounts,omitempty"`
	Args      []string          `json:"args"`
	Env       map[string]string `json:"env"`
	Transport Transport         `json:"transport"`
	Isolation string            `json:"isolation"`
	// Boundary is the weakest that it accepts, for its builds too.
	Boundary Boundary       `json:"boundary,omitempty"`
	Snapshot string         `json:"snapshot"`
	Pool     Pool           `json:"pool"`
	Limits   sandbox.Limits `json:"limits"`
	Timeouts Timeouts       `json:"timeouts"`
	Data     *Data          `json:"data,omitempty"`
	Egress   Egress         `json:"egress"`
	Secrets  []Binding      `json:"secrets"`
	Pinning  string         `json:"pinning"`
	// SignedTools, if set, holds it to the tools that its publisher signed.
	SignedTools *pins.SignedTools `json:"signed_tools,omitempty"`
	// Previews are the ports of its sandboxes that have preview URLs.
	Previews []int `json:"previews"`
	// DisabledTools are patterns of its tools that nobody is shown or may call.
	DisabledTools []string `json:"disabled_tools"`
	// Sampling lets the server ask its client's model for completions.
	Sampling bool `json:"sampling"`
	// Subprocesses lets it start other programs.
	Subprocesses bool `json:"subprocesses"`
	// Private labels its data, for the rules that keep such data from the internet.
	Private bool `json:"private"`
}

// Runtime is the language of a files source. It is named here for the packages
// that fill in a definition and may not import the runtime.
type Runtime = sandbox.Runtime

// Source says where a server's code comes from.
type Source struct {
	Type string `json:"type"`

	// Name is that of a published server, which Version may hold at one of its versions.
	Name string `json:"name,omitempty"`

	// Package is the name in its registry, or for Go the program's import path. A PyPI name may carry [extras].
	Package string `json:"package,omitempty"`
	// Version is a version, a range, an npm tag, or for Go a branch or a commit. Empty means the newest.
	Version string `json:"version,omitempty"`
	// Bin chooses among the package's programs, where it has several.
	Bin string `json:"bin,omitempty"`
	// Python is the version that a PyPI package runs on, such as 3.11. Empty has one chosen.
	Python string `json:"python,omitempty"`
	// Features are those of a crate to turn on, beside its default ones.
	Features []string `json:"features,omitempty"`

	Runtime     Runtime           `json:"runtime,omitempty"`
	Files       map[string]string `json:"files,omitempty"`
	FilesBase64 map[string]string `json:"files_base64,omitempty"`
	Command     []string          `json:"command,omitempty"`

	// A git source is at URL. Ref and Login are as in Repository, and Dir is the project's folder.
	Ref string `json:"ref,omitempty"`
	Dir string `json:"dir,omitempty"`

	// Snapshot is the ID of one that was taken with the sandbox API.
	Snapshot string `json:"snapshot,omitempty"`

	// URL and Headers reach a remote server. Secrets replace text in both.
	URL     string            `json:"url,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`

	// Image names an OCI image. Login names the secret that holds "user:password" for its registry.
	Image string `json:"image,omitempty"`
	Login string `json:"login,omitempty"`

	// A WebAssembly module is in Image, or in ModuleBase64.
	ModuleBase64 string `json:"module_base64,omitempty"`

	// A bundle is at URL, or in BundleBase64. Config fills in its user_config.
	SHA256       string            `json:"sha256,omitempty"`
	BundleBase64 string            `json:"bundle_base64,omitempty"`
	Config       map[string]string `json:"config,omitempty"`
}

// Pool is how many restored copies wait for a session.
type Pool struct {
	// Warm is the number of spares while the server is in use.
	Warm int `json:"warm"`
	// Min is the number of spares kept when it is not.
	Min int `json:"min"`
}

// Timeouts bound a session and its calls.
type Timeouts struct {
	// SleepSeconds is how long a sandbox may go without a request before it sleeps.
	SleepSeconds int `json:"sleep_seconds"`
	// IdleSeconds is how long a session or a sandbox, asleep or not, may go without
	// a request before it ends.
	IdleSeconds int `json:"idle_seconds"`
	// CallSeconds is how long the server may take over one request.
	CallSeconds int `json:"call_seconds"`
	// StartSeconds is how long the server may take to start, up to MaxStartSeconds. Zero means the operator's limit.
	StartSeconds int `json:"start_seconds,omitzero"`
}

// NewDefinition returns a definition that lacks only a name and a source.
func NewDefinition() Definition {
	return Definition{
		Args:          []string{},
		Env:           map[string]string{},
		Transport:     Transport{Type: TransportStdio},
		Isolation:     IsolationSession,
		Snapshot:      SnapshotAuto,
		Pool:          Pool{Warm: 1},
		Limits:        sandbox.Limits{MemoryMB: 512, CPUs: 1, Processes: 256, DiskMB: 256},
		Timeouts:      Timeouts{SleepSeconds: 300, IdleSeconds: 7 * 24 * 3600, CallSeconds: 300},
		Egress:        Egress{}.Normal(),
		Previews:      []int{},
		DisabledTools: []string{},
		Secrets:       []Binding{},
		Pinning:       PinningEnforce,
		Subprocesses:  true,
	}
}

// ParseDefinition reads and checks a definition's JSON. Unknown, repeated and
// wrongly cased fields are errors.
func ParseDefinition(data []byte) (Definition, error) {
	def, _, err := ReadDefinition(data)
	if err != nil {
		return def, err
	}
	return def, def.Validate()
}

// ReadDefinition is ParseDefinition without Validate. It also returns the fields that were given:
// those at the top, and FieldWarm and FieldMemory.
// Its files share the memory of data, which must not change afterwards.
func ReadDefinition(data []byte) (_ Definition, given []string, _ error) {
	fields, err := ParseObject(data)
	if err != nil {
		return Definition{}, nil, err
	}
	def := NewDefinition()
	targets := map[string]any{
		"name": &def.Name, "source": &def.Source, "build": &def.Build, "mounts": &def.Mounts, "args": &def.Args, "env": &def.Env,
		"transport": &def.Transport, "isolation": &def.Isolation, "snapshot": &def.Snapshot,
		"pool": &def.Pool, "limits": &def.Limits, "timeouts": &def.Timeouts, "data": &def.Data, "egress": &def.Egress, "secrets": &def.Secrets,
		"pinning": &def.Pinning, "sampling": &def.Sampling, "subprocesses": &def.Subprocesses, "private": &def.Private, "previews": &def.Previews,
		"disabled_tools": &def.DisabledTools, "boundary": &def.Boundary, "signed_tools": &def.SignedTools,
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		target, known := targets[name]
		switch {
		case !known:
			return Definition{}, nil, unknownField(name)
		case fields[name].Kind() == 'n':
			continue
		}
		options := json.RejectUnknownMembers(true)
		if name == "source" || name == "mounts" {
			options = json.JoinOptions(options, sharingContents)
		}
		if err := json.Unmarshal(fields[name], target, options); err != nil {
			return Definition{}, nil, fieldError(name, fields[name], err)
		}
		given = append(given, name)
	}
	if def.Source.Type == SourceRemote && fields["transport"].Kind() != '{' {
		def.Transport.Type = TransportHTTP
	}
	return def, append(given, GivenOfPlan(fields)...), nil
}

// ParseObject returns the members of a definition's or a patch's JSON.
func ParseObject(data []byte) (map[string]jsontext.Value, error) {
	if len(data) > MaxDefinitionBytes {
		return nil, fault.New(fault.TooLarge, "too_large", "A definition may be at most %d MiB.", MaxDefinitionBytes>>20)
	}
	// The values stay slices of data, which may be large.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data))
	object, err := decoder.ReadValue()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, fault.New(fault.Malformed, "malformed_json", "The body is not valid JSON at byte %d: %v.", syntax.ByteOffset, syntax.Err)
	}
	if err != nil || object.Kind() != '{' || len(bytes.Trim(data, " \t\r\n")) != len(object) {
		return nil, fault.New(fault.Malformed, "malformed_json", "The body must be a JSON object.")
	}
	return membersOf(bytes.TrimSpace(data)), nil
}

func membersOf(object jsontext.Value) map[string]jsontext.Value {
	fields := map[string]jsontext.Value{}
	for _, member := range rawjson.Parse(object) {
		fields[member.Name] = member.Value
	}
	return fields
}

func fieldError(name string, value jsontext.Value, err error) error {
	// The fields of an unknown type are unknown too, but the type is the cause.
	var typed struct {
		Type string `json:"type"`
	}
	if json.Unmarshal(value, &typed) == nil && typed.Type != "" {
		if name == "source" && checkSourceType(typed.Type) != nil {
			return checkSourceType(typed.Type)
		}
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return fault.BadField(name, "%s can't be read.", name).Because(err)
	}
	path := plaintext.Head(strings.Join(append([]string{name}, slices.Collect(semantic.JSONPointer.Tokens())...), "."), 200)
	if errors.Is(err, json.ErrUnknownName) {
		return unknownField(path)
	}
	want := "an object"
	if semantic.GoType != nil {
		kinds := map[string]string{"string": "a string", "int": "a whole number", "float64": "a number", "slice": "a list", "bool": "true or false"}
		if kind, ok := kinds[semantic.GoType.Kind().String()]; ok {
			want = kind
		}
	}
	return fault.BadField(path, "%s must be %s.", path, want)
}

func unknownField(path string) error {
	path = plaintext.Head(path, 200)
	return fault.BadField(path, "A server definition has no field %q.", path)
}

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

// MakesVersion reports whether an edit from old to d needs a new version, which
// replaces the sandboxes that are shared or that no session holds.
func (d Definition) MakesVersion(old Definition) bool {
	return !same(d.Recipe(), old.Recipe()) || !same(d.Settings(), old.Settings())
}

// Settings is the part of a definition, beside its source, that a version fixes.
type Settings struct {
	Args         []string          `json:"args,omitempty"`
	Env          map[string]string `json:"env,omitempty"`
	Transport    Transport         `json:"transport"`
	Isolation    string            `json:"isolation"`
	Snapshot     string            `json:"snapshot"`
	Limits       sandbox.Limits    `json:"limits"`
	Secrets      []Binding         `json:"secrets,omitempty"`
	Data         *Data             `json:"data,omitempty"`
	Subprocesses bool              `json:"subprocesses"`
	Timeouts     FixedTimeouts     `json:"timeouts,omitzero"`
	SignedTools  *pins.SignedTools `json:"signed_tools,omitempty"`
}

// FixedTimeouts is the part of Timeouts that a build depends on.
type FixedTimeouts struct {
	StartSeconds int `json:"start_seconds,omitzero"`
}

// Settings returns what a version fixes beside its recipe.
func (d Definition) Settings() Settings {
	return Settings{d.Args, d.Env, d.Transport, d.Isolation, d.Snapshot, d.Limits, d.Secrets, d.Data, d.Subprocesses, FixedTimeouts{d.Timeouts.StartSeconds}, d.SignedTools}
}

// The pinning modes.
const (
	// PinningEnforce withholds what no person has accepted.
	PinningEnforce = "enforce"
	// PinningReport records the same changes, and withholds nothing.
	PinningReport = "report"
)
