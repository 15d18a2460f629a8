// Package install turns a server's source into a read-only layer.
//
// A package is resolved once, to a Lock that pins every dependency by hash and
// names no registry. Every install, the first included, installs from the lock,
// and fails with the difference if it can't. Package managers and whatever they
// run execute only in a sandbox that reaches the registries and nothing else.
package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/netguard"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/provenance"
)

// Package is one pinned package.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Hash    string `json:"hash"`
}

func (p Package) String() string { return p.Name + "@" + p.Version }

// Lock is a resolved dependency tree. It is a stored format.
type Lock struct {
	// Version is the resolved version of the package that was asked for.
	Version  string    `json:"version"`
	Packages []Package `json:"packages"`
	// NPM is the package-lock.json of an npm source.
	NPM json.RawMessage `json:"npm,omitempty"`
	// ResolvedAt is set if resolving ran no package's code. For a PyPI package, all are then wheels.
	ResolvedAt time.Time `json:"resolved_at,omitzero"`
	// Ecosystem is "npm" or "pypi" for the Packages of a git source, whose Version is its commit.
	Ecosystem string `json:"ecosystem,omitempty"`
	// Python is set for a PyPI package that doesn't run on the image's.
	Python []CondaPackage `json:"python,omitempty"`
	// Bun is what an npm tree needs that for. It is added to a tree that lacks it.
	Bun BunUse `json:"bun,omitempty"`
	// Files are a Go program's go.mod and go.sum, or a crate's Cargo.lock. Toolchain compiles it, with
	// the Debian packages of Tools. Neither is in the server's layers.
	Files     map[string]string `json:"files,omitempty"`
	Toolchain []CondaPackage    `json:"toolchain,omitempty"`
	Tools     []Package         `json:"tools,omitempty"`
	// AsOf is set if only releases up to that time were considered. See Backdate.
	AsOf string `json:"as_of,omitempty"`
	// System are the Debian packages that the build added to the base image.
	System []Package `json:"system,omitempty"`
	// Compiler says that a dependency was found to need one, which is then among them.
	Compiler bool `json:"compiler,omitempty"`
	// Git are the repositories of a git source and of the mounts.
	Git []Checkout `json:"git,omitempty"`
	// Provenance is what was found out about the source's own package or image. It is out of date if its Artifact is another.
	Provenance *provenance.Record `json:"provenance,omitempty"`
	// Origin is set in a tenant's copy of a published server's lock.
	Origin *Origin `json:"origin,omitempty"`
}

// Origin is what a published server was made from.
type Origin struct {
	Type    string `json:"type"`
	Package string `json:"package,omitempty"`
	URL     string `json:"url,omitempty"`
	// Private says that its build had registries of its own.
	Private bool `json:"private,omitempty"`
}

// Result is an install and how to start it. It is a stored format.
type Result struct {
	Layer string `json:"layer"`
	// Base is the base image that the layer was made on.
	Base    string            `json:"base"`
	Argv    []string          `json:"argv"`
	Env     map[string]string `json:"env,omitempty"`
	Runtime sandbox.Runtime   `json:"runtime"`
	// Packages lists what npm installed. A lock also holds optional packages,
	// such as those for other platforms.
	Packages []string `json:"packages,omitempty"`
	// Inert says that no package's code ran in the install, so Layer follows from the lock alone.
	Inert bool `json:"inert,omitempty"`

	// Compiler made the machine code of a WebAssembly module.
	Compiler string `json:"compiler,omitempty"`

	// SystemLayer, under Layer, has the Debian packages, and MountsLayer the files of Mounts.
	SystemLayer string          `json:"system_layer,omitempty"`
	MountsLayer string          `json:"mounts_layer,omitempty"`
	Mounts      []sandbox.Mount `json:"mounts,omitempty"`

	// The rest is for an OCI image, which is a whole root and has no Base. DefaultArgs
	// follow Argv unless the server has arguments.
	OwnRoot     bool          `json:"own_root,omitempty"`
	DefaultArgs []string      `json:"default_args,omitempty"`
	Dir         string        `json:"dir,omitempty"`
	User        *sandbox.User `json:"user,omitempty"`
}

// Layers returns all of its layers, lowest first.
func (r Result) Layers() []string {
	return slices.DeleteFunc([]string{r.SystemLayer, r.Layer, r.MountsLayer}, func(id string) bool { return id == "" })
}

// Failure is a failed build, in words that its tenant may see. It is a stored
// format.
type Failure struct {
	Reason  string   `json:"reason"`
	Stderr  string   `json:"stderr,omitempty"`
	Blocked []string `json:"blocked_hosts,omitempty"`
}

func (f *Failure) Error() string { return f.Reason }

// Failf returns a Failure with a formatted reason.
func Failf(format string, args ...any) *Failure {
	return &Failure{Reason: fmt.Sprintf(format, args...)}
}

// FailureOf returns the part of a build's error that its tenant may see. hidden says that it has a cause which only the operator's log may.
func FailureOf(err error) (_ *Failure, hidden bool) {
	var failure Failure
	if known, ok := errors.AsType[*Failure](err); ok {
		failure = *known
	} else if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		failure = Failure{Reason: ended.Reason, Stderr: ended.Stderr}
	} else {
		failure.Reason, hidden = fault.From(err).Message, fault.From(err).Cause != nil
	}
	failure.Reason, failure.Stderr = plaintext.Head(failure.Reason, 4096), plaintext.Tail(failure.Stderr, 8<<10)
	return &failure, hidden
}

// Job is whom an install is for and where it reports.
type Job struct {
	Tenant string
	For    nodes.For
	// Owner names the egress rules that the install follows, beside reaching the registries.
	Owner string
	// Output takes the package manager's output, from several goroutines.
	Output io.Writer
	// Step announces a stage.
	Step  func(format string, args ...any)
	Setup Setup
}

// Request asks for a package of a registry. Its names are already validated.
type Request struct {
	Type, Package, Version, Bin string
	// Python is the version that a PyPI package must run on, if any, and Features are a crate's.
	Python   string
	Features []string
	// Lock is nil the first time. SaveLock then gets the new lock before anything
	// is installed.
	Lock     *Lock
	SaveLock func(Lock) error
	// Previous is the last install's Result.Packages, which this one must match.
	Previous []string
	// Installed, if set, may return an inert install of a lock, which is then not made again.
	Installed func(Lock) (Result, bool)
}

// alreadyInstalled asks Installed, once there is a lock.
func (r Request) alreadyInstalled() (Result, bool) {
	if r.Installed == nil || r.Lock == nil {
		return Result{}, false
	}
	result, found := r.Installed(*r.Lock)
	return result, found && compareInstalls(r.Previous, result.Packages) == ""
}

// Installer installs sources. It is safe for concurrent use.
type Installer struct {
	runtime *nodes.Node
	limits  sandbox.Limits
	host    Registries
	index   *indexClient
	dialer  *netguard.Dialer
	access  *Access

	mu sync.Mutex
	// defaults are the registries that the base image's tools use by default, by
	// source type.
	defaults map[string]*url.URL
}

// New returns an Installer whose sandboxes have the given limits.
func New(runtime *nodes.Node, registries Registries, limits sandbox.Limits, dialer *netguard.Dialer) *Installer {
	in := &Installer{runtime: runtime, limits: limits, host: registries, dialer: dialer, index: newIndexClient(registries.CABundle, dialer), defaults: map[string]*url.URL{}}
	in.access = in.Access()
	return in
}

// Usable reports whether an earlier install can still be run.
func (in *Installer) Usable(tenant string, result Result) bool {
	return result.Layer != "" && (result.OwnRoot || result.Base == in.runtime.Info().BaseID) && (result.Runtime != sandbox.Wasm || result.Compiler == sandbox.WasmCompiler) &&
		in.runtime.Cache.HasLayers(tenant, result.Layers()...)
}

// Package installs one.
func (in *Installer) Package(ctx context.Context, job Job, request Request) (Result, error) {
	if result, found := request.alreadyInstalled(); found {
		return result, nil
	}
	switch request.Type {
	case "npm":
		return in.npm(ctx, job, request)
	case "go":
		return in.golang(ctx, job, request)
	case "cargo":
		return in.cargo(ctx, job, request)
	}
	return in.pypi(ctx, job, request)
}

// File is one that is stored with a server's definition.
type File struct {
	Name string
	Size int
	Open func() io.Reader
}

// Files puts files, all executable, in the server's folder.
func (in *Installer) Files(ctx context.Context, job Job, files []File, runtime sandbox.Runtime, command []string) (Result, error) {
	job.Step("Copying %s", plaintext.Count(len(files), "file"))
	shop, err := in.open(ctx, job, nil, nil)
	if err != nil {
		return Result{}, err
	}
	defer shop.close()
	argv := slices.Clone(command)
	for _, file := range files {
		if err := shop.copy(ctx, sandbox.ServerDir+"/"+file.Name, 0o755, file.Open()); err != nil {
			return Result{}, err
		}
		if file.Name == command[0] && !strings.Contains(file.Name, "/") {
			argv[0] = "./" + file.Name
		}
	}
	return shop.save(ctx, Result{Argv: argv, Runtime: runtime})
}

// chooseProgram picks the program to start from those that a package installs.
func chooseProgram(request Request, usual string, programs []string) (string, error) {
	slices.Sort(programs)
	listed := strings.Join(programs[:min(len(programs), 20)], ", ")
	switch {
	case len(programs) == 0:
		return "", Failf("%s has no program to run. It may be a library, not an MCP server.", request.Package)
	case request.Bin != "" && !slices.Contains(programs, request.Bin):
		return "", Failf("%s has no program named %q. Set source.bin to one of: %s.", request.Package, request.Bin, listed)
	case request.Bin != "":
		return request.Bin, nil
	case len(programs) == 1:
		return programs[0], nil
	case slices.Contains(programs, usual):
		return usual, nil
	}
	return "", Failf("%s has several programs. Set source.bin to one of: %s.", request.Package, listed)
}

// explain rewords a failed install whose output shows that the registry no longer
// has what the lock pins. Both npm and pip print the hash that they wanted.
func explain(failure *Failure, lock Lock) {
	var changed, missing []string
	for _, p := range lock.Packages {
		if digest := strings.TrimPrefix(p.Hash, "sha256:"); digest != "" && (strings.Contains(failure.Stderr, "wanted "+digest) || strings.Contains(failure.Stderr, "Expected sha256 "+digest)) {
			changed = append(changed, fmt.Sprintf("%s does not have the locked hash %s", p, p.Hash))
		}
		if strings.Contains(failure.Stderr, "No matching version found for "+p.String()+".") ||
			strings.Contains(failure.Stderr, "'"+p.String()+"' is not in this registry") ||
			strings.Contains(failure.Stderr, "No matching distribution found for "+p.Name+"=="+p.Version+"\n") {
			missing = append(missing, p.String()+" is no longer there")
		}
	}
	if differences := append(changed, missing...); len(differences) > 0 {
		failure.Reason = "The registry differs from the lock: " + strings.Join(differences, "; ") + "."
	}
}
