package install

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
)

// A crate is built from its own archive, which keeps the versions that its author locked. Cargo
// runs outside that folder, so it reads none of the crate's settings.
const (
	crateDir      = "/tmp/crate"
	crateManifest = "--manifest-path=" + crateDir + "/Cargo.toml"
	cargoHome     = "/tmp/cargo"

	unpackCrate = `curl -fsSL --retry 3 -o /tmp/crate.tar.gz -- "$1" && echo "$2  /tmp/crate.tar.gz" | sha256sum --check --quiet &&
mkdir ` + crateDir + ` && tar -xzf /tmp/crate.tar.gz -C ` + crateDir + ` --strip-components=1 --no-same-owner`
)

// cargoEnv overrides the parts of a crate's profile that would outgrow a build's memory and time.
var cargoEnv = map[string]string{
	"CARGO_HOME": cargoHome, "CARGO_TARGET_DIR": "/tmp/target", "CARGO_TERM_COLOR": "never", "CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS": "fallback",
	"CARGO_PROFILE_RELEASE_LTO": "false", "CARGO_PROFILE_RELEASE_DEBUG": "false", "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16", "CARGO_PROFILE_RELEASE_STRIP": "true",
}

var (
	crateName    = regexp.MustCompile(`^[A-Za-z][\w-]{0,63}$`)
	crateVersion = regexp.MustCompile(`^[0-9][\w.+-]{0,127}$`)
	cargoError   = regexp.MustCompile(`(?m)^error: (.{1,300})`)
)

func (in *Installer) cargo(ctx context.Context, job Job, request Request) (Result, error) {
	var own crateRelease
	c := in.newCompilation(toolchain{title: "Rust", spec: "rust", name: "rust", settings: cargoEnv}, request)
	c.connect = func(ctx context.Context, w *workshop) (err error) {
		own, err = in.connectCargo(ctx, w, request.Package, cmp.Or(c.lock.Version, request.Version))
		return err
	}
	defer c.finish()
	if err := c.boot(ctx, job, true); err != nil {
		return Result{}, err
	}
	if c.resolved() && !slices.Contains(c.lock.Packages, own.Package) {
		return Result{}, Failf("The registry differs from the lock: %s does not have the locked hash.", own)
	}
	if _, err := c.run(ctx, "Downloading "+own.String(), "sh", "-c", unpackCrate, "sh", own.download, strings.TrimPrefix(own.Hash, "sha256:")); err != nil {
		return Result{}, err
	}
	described, err := c.report(ctx, "Reading the crate", "cargo", "metadata", "--no-deps", "--format-version=1", crateManifest)
	if err != nil {
		return Result{}, explainCargo(err)
	}
	program, features, err := crateProgram(described, request)
	if err == nil {
		err = c.lockCrate(ctx, own.Package)
	}
	if err != nil {
		return Result{}, err
	}
	job.Step("Compiling %s from its lock of %s", own, plaintext.Count(len(c.lock.Packages), "crate"))
	_, err = c.run(ctx, "Compiling the program", "cargo", "install", "--locked", "--no-track", "--path", crateDir, "--root", sandbox.ServerDir,
		fmt.Sprint("--jobs=", max(1, int(in.limits.CPUs))), "--bin="+program, "--features="+strings.Join(features, ","))
	if err != nil {
		return Result{}, explainCargo(err)
	}
	return c.saveProgram(ctx, program)
}

// lockCrate leaves the lock's Cargo.lock in the crate. Making one runs no crate's code.
func (c *compilation) lockCrate(ctx context.Context, own Package) (err error) {
	if c.resolved() {
		return c.writeLockFiles(ctx, crateDir)
	}
	c.job.Step("Resolving %s", own)
	if _, err := c.run(ctx, "Resolving "+own.String(), "cargo", "update", "--workspace", crateManifest); err != nil {
		return explainCargo(err)
	}
	if err = c.readLockFiles(ctx, crateDir, "Cargo.lock"); err == nil {
		c.lock.Packages, err = parseCargoLock([]byte(c.lock.Files["Cargo.lock"]), own)
	}
	if err != nil {
		return err
	}
	c.lock.Version = own.Version
	return c.saveLock()
}

// connectCargo finds a release in the index, and opens the way to that and to its downloads.
func (in *Installer) connectCargo(ctx context.Context, w *workshop, name, version string) (release crateRelease, err error) {
	index := in.host.Crates
	if index == nil {
		index, err = w.defaultCrateIndex(ctx)
	} else {
		err = w.write(ctx, cargoHome+"/config.toml", 0o644, fmt.Appendf(nil, "source.crates-io.replace-with = \"host\"\nsource.host.registry = %q\n", "sparse+"+index.String()))
	}
	if err != nil {
		return release, err
	}
	hosts := hostSet{}
	if release, err = in.index.crate(ctx, index, name, version, hosts); err != nil {
		return release, err
	}
	return release, w.reach(ctx, hosts.list(), nil)
}

// cargoDefault prints the host and port that Cargo asks a proxy for. No command of Cargo's prints its default index.
const cargoDefault = `
import os, socket, subprocess
proxy = socket.create_server(("127.0.0.1", 0))
proxy.settimeout(60)
cargo = subprocess.Popen(["cargo", "info", "libc"], env={**os.environ, "CARGO_HTTP_PROXY": "127.0.0.1:%d" % proxy.getsockname()[1]})
try:
    print(proxy.accept()[0].makefile().readline().split()[1])
finally:
    cargo.kill()
`

func (w *workshop) defaultCrateIndex(ctx context.Context) (*url.URL, error) {
	printed, err := w.capture(ctx, "Finding the default registry", "python3", "-c", cargoDefault)
	if err != nil {
		return nil, err
	}
	return parseRegistry("https://" + strings.TrimSuffix(strings.TrimSpace(printed), ":443"))
}

// crateProgram chooses among a crate's programs, and returns the features to build it with.
func crateProgram(metadata []byte, request Request) (program string, features []string, err error) {
	var described struct {
		Packages []struct {
			Name       string
			DefaultRun string `json:"default_run"`
			Targets    []struct {
				Name     string
				Kind     []string
				Features []string `json:"required-features"`
			}
		}
	}
	if json.Unmarshal(metadata, &described) != nil || len(described.Packages) != 1 {
		return "", nil, Failf("Cargo wrote a description of the crate that can't be read.")
	}
	crate, needs := described.Packages[0], map[string][]string{}
	var programs []string
	for _, target := range crate.Targets {
		if slices.Contains(target.Kind, "bin") && programName.MatchString(target.Name) {
			programs, needs[target.Name] = append(programs, target.Name), target.Features
		}
	}
	program, err = chooseProgram(request, cmp.Or(crate.DefaultRun, crate.Name), programs)
	return program, slices.Concat(request.Features, needs[program]), err
}

var programName = regexp.MustCompile(`^\w[\w.+-]{0,213}$`)

// parseCargoLock checks that it pins every crate by hash. own is the crate whose lock it is.
func parseCargoLock(document []byte, own Package) ([]Package, error) {
	var lock struct {
		Package []struct{ Name, Version, Source, Checksum string }
	}
	if toml.Unmarshal(document, &lock) != nil {
		return nil, Failf("Cargo wrote a lock file that can't be read.")
	}
	packages := []Package{own}
	for _, p := range lock.Package {
		switch {
		case p.Source == "" && p.Name == own.Name:
		case !crateName.MatchString(p.Name) || !crateVersion.MatchString(p.Version):
			return nil, Failf("Cargo locked a crate with the invalid name or version %.100q %.100q.", p.Name, p.Version)
		case !pinnedHash.MatchString(p.Checksum):
			return nil, Failf("The dependency %s@%s does not come from the registry, so it can't be locked.", p.Name, p.Version)
		default:
			packages = append(packages, Package{p.Name, p.Version, "sha256:" + p.Checksum})
		}
	}
	slices.SortFunc(packages, func(a, b Package) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version)) })
	return packages, nil
}

// explainCargo gives Cargo's first error as the reason, since the rest follow from it.
func explainCargo(err error) error {
	if failure, ok := errors.AsType[*Failure](err); ok && len(failure.Blocked) == 0 {
		if match := cargoError.FindStringSubmatch(failure.Stderr); match != nil {
			what, _, _ := strings.Cut(failure.Reason, " failed")
			failure.Reason = fmt.Sprintf("%s failed: %s.", what, strings.TrimRight(match[1], ".:"))
		}
	}
	return err
}
