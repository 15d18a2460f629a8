package install

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"bulkhead/runtime/sandbox"
)

const (
	venvDir    = sandbox.ServerDir + "/venv"
	venvPython = venvDir + "/bin/python"
	venvPip    = venvDir + "/bin/pip"
	reportPath = "/tmp/report.json"
	pinsPath   = "/tmp/pins.txt"
)

// listPrograms prints the files that a distribution put in the venv's bin.
const listPrograms = `
import importlib.metadata, sys
for file in importlib.metadata.distribution(sys.argv[1]).files or []:
    if file.parts[0] == ".." and file.parts[-2] == "bin":
        print(file.name)
`

var (
	separators    = regexp.MustCompile(`[-_.]+`)
	pinnedName    = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)
	pinnedVersion = regexp.MustCompile(`^[0-9v][\w.+!-]*$`)
	unsatisfiable = regexp.MustCompile(`(?m)^ERROR: (?:No matching distribution|ResolutionImpossible)`)
	pinnedHash    = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// ProjectName returns a requirement's name in its normal form (PEP 503).
func ProjectName(requirement string) string {
	name, _, _ := strings.Cut(requirement, "[")
	return separators.ReplaceAllString(strings.ToLower(name), "-")
}

func (in *Installer) pypi(ctx context.Context, job Job, request Request) (Result, error) {
	hosts, env, err := in.pypiAccess(ctx, job, ProjectName(request.Package))
	if err != nil {
		return Result{}, err
	}
	open := func() (*workshop, error) {
		shop, err := in.open(ctx, job, hosts.list(), env)
		if err != nil {
			return nil, err
		}
		job.Step("Creating a virtual environment")
		if _, err := shop.run(ctx, "Creating a virtual environment", "python3", "-m", "venv", venvDir); err != nil {
			shop.close()
			return nil, err
		}
		return shop, nil
	}
	shop, err := open()
	if err != nil {
		return Result{}, err
	}
	defer shop.close()
	if request.Lock == nil {
		lock, ranCode, err := resolvePyPI(ctx, shop, request, venvPip)
		if err != nil {
			return Result{}, err
		}
		if err := request.SaveLock(lock); err != nil {
			return Result{}, fmt.Errorf("store the lock: %w", err)
		}
		request.Lock = &lock
		if ranCode {
			shop.close()
			if shop, err = open(); err != nil {
				return Result{}, err
			}
			defer shop.close()
		}
	}
	return installPyPI(ctx, shop, request)
}

// pypiAccess returns the hosts and the settings that pip needs for a project.
func (in *Installer) pypiAccess(ctx context.Context, job Job, name string) (hostSet, map[string]string, error) {
	main, err := in.registry(ctx, job, "pypi", in.host.PyPI)
	if err != nil {
		return nil, nil, err
	}
	hosts, listed := hostSet{}, false
	var addresses, plain []string
	for _, index := range append([]*url.URL{main}, in.host.PyPIExtra...) {
		hosts.add(index)
		addresses = append(addresses, index.String())
		if index.Scheme == "http" {
			plain = append(plain, index.Host)
		}
		err := in.index.pypiProject(ctx, index, name, hosts)
		listed = listed || err == nil
		if errors.Is(err, errNotListed) && (len(in.host.PyPIExtra) > 0 || job.Setup.hasRegistry("pypi")) {
			// The dependencies may still come from here. Any project shows its hosts.
			err = in.index.pypiProject(ctx, index, "pip", hosts)
		}
		if err != nil && !errors.Is(err, errNotListed) {
			return nil, nil, err
		}
	}
	if !listed && !job.Setup.hasRegistry("pypi") {
		return nil, nil, Failf("The Python package index has no package named %s. Check its spelling.", name)
	}
	env := maps.Clone(pipQuiet)
	env["PIP_INDEX_URL"], env["PIP_EXTRA_INDEX_URL"], env["PIP_TRUSTED_HOST"] = addresses[0], strings.Join(addresses[1:], " "), strings.Join(plain, " ")
	return hosts, env, nil
}

// pipQuiet keeps pip to its job.
var pipQuiet = map[string]string{"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_PROGRESS_BAR": "off", "PIP_DEFAULT_TIMEOUT": "60", "PYTHONUNBUFFERED": "1"}

func venvEnv() map[string]string {
	return map[string]string{"PATH": venvDir + "/bin:" + sandbox.DefaultPath, "VIRTUAL_ENV": venvDir}
}

// resolvePyPI makes the lock. Wheels resolve without running anything. A source
// distribution states its dependencies only when its build code runs, so those are
// the second try, and ranCode then says that the sandbox must not be used again.
func resolvePyPI(ctx context.Context, shop *workshop, request Request, pip ...string) (lock Lock, ranCode bool, err error) {
	spec := request.Package + request.Version
	if request.Version != "" && !strings.ContainsAny(request.Version[:1], "~<>=!") {
		spec = request.Package + "==" + request.Version
	}
	var output string
	var older Lock
	resolve := func(flags ...string) (err error) {
		argv := slices.Concat(pip, []string{"install", "--dry-run", "--ignore-installed", "--report", reportPath}, flags, []string{"--", spec})
		output, err = shop.run(ctx, "Resolving "+spec, argv...)
		return err
	}
	shop.job.Step("Resolving %s", spec)
	err = resolve("--only-binary=:all:")
	if err == nil && strings.Contains(output, "multiple versions of "+ProjectName(request.Package)) {
		// To keep to wheels, pip went back to an older release than the one that was asked for.
		if older, err = shop.reportedLock(ctx, request); err != nil {
			return lock, false, err
		}
		if err := resolve("--only-binary=:all:", "--no-deps"); err != nil {
			return lock, false, err
		}
		if lock, err = shop.reportedLock(ctx, request); err != nil {
			return lock, false, err
		}
		spec = request.Package + "==" + lock.Version
		err = resolve("--only-binary=:all:")
	}
	if _, ok := errors.AsType[*Failure](err); ok && shop.box.Ended() == nil {
		shop.job.Step("Wheels alone don't satisfy %s. Resolving with source distributions", spec)
		ranCode, err = true, resolve("--prefer-binary")
	}
	if err != nil && older.Version != "" && unsatisfiable.MatchString(output) {
		shop.job.Step("The index can't satisfy what %s requires, so version %s is taken, as pip would", spec, older.Version)
		return older, ranCode, nil
	}
	if failure, ok := errors.AsType[*Failure](err); ok && strings.Contains(failure.Stderr, "No matching distribution found for "+spec+"\n") {
		failure.Reason = fmt.Sprintf("The Python package index has no version that matches %s and suits the sandbox's Python.", spec)
		if shop.job.Setup.hasRegistry("pypi") { // pip says the same of an index that refuses it.
			failure.Reason += " If it is private, check the secret and the user in build.registries."
		}
	}
	if err != nil {
		return lock, ranCode, err
	}
	lock, err = shop.reportedLock(ctx, request)
	return lock, ranCode, err
}

func (w *workshop) reportedLock(ctx context.Context, request Request) (Lock, error) {
	report, err := w.read(ctx, reportPath)
	if err != nil {
		return Lock{}, err
	}
	return parsePipReport(report, ProjectName(request.Package))
}

// parsePipReport turns pip's installation report into a lock. Its fields become
// lines of a requirements file, so each is checked. With no root, it is of a project in a
// folder, which is left out.
func parsePipReport(document []byte, root string) (Lock, error) {
	var report struct {
		Install []struct {
			Metadata struct{ Name, Version string }
			IsDirect bool `json:"is_direct"`
			Download struct {
				Archive struct{ Hashes map[string]string } `json:"archive_info"`
				Folder  *struct{}                          `json:"dir_info"`
			} `json:"download_info"`
		}
	}
	if json.Unmarshal(document, &report) != nil {
		return Lock{}, Failf("pip wrote a report that can't be read.")
	}
	var lock Lock
	for _, item := range report.Install {
		name, version, hash := ProjectName(item.Metadata.Name), item.Metadata.Version, item.Download.Archive.Hashes["sha256"]
		switch {
		case root == "" && item.Download.Folder != nil:
			continue
		case len(name)+len(version) > 512 || !pinnedName.MatchString(name) || !pinnedVersion.MatchString(version):
			return Lock{}, Failf("pip reported a package with the invalid name or version %.100q %.100q.", name, version)
		case item.IsDirect:
			return Lock{}, Failf("The dependency %s comes from a URL, not from the index, so it can't be locked.", name)
		case !pinnedHash.MatchString(hash):
			return Lock{}, Failf("The index gives no SHA-256 hash for %s@%s, so it can't be locked.", name, version)
		case name == root:
			lock.Version = version
		}
		lock.Packages = append(lock.Packages, Package{name, version, "sha256:" + hash})
	}
	if lock.Version == "" && root != "" {
		return Lock{}, Failf("pip did not resolve %s.", root)
	}
	slices.SortFunc(lock.Packages, func(a, b Package) int { return cmp.Compare(a.Name, b.Name) })
	return lock, nil
}

func (w *workshop) installPins(ctx context.Context, lock Lock) error {
	var pins []byte
	for _, p := range lock.Packages {
		pins = fmt.Appendf(pins, "%s==%s --hash=%s\n", p.Name, p.Version, p.Hash)
	}
	if err := w.write(ctx, pinsPath, 0o644, pins); err != nil || pins == nil {
		return err
	}
	_, err := w.run(ctx, "The install", venvPip, "install", "--require-hashes", "--no-deps", "--requirement", pinsPath)
	if failure, ok := errors.AsType[*Failure](err); ok {
		explain(failure, lock)
	}
	return err
}

func installPyPI(ctx context.Context, shop *workshop, request Request) (Result, error) {
	lock, name := *request.Lock, ProjectName(request.Package)
	shop.job.Step("Installing %s@%s from its lock of %d packages", name, lock.Version, len(lock.Packages))
	if err := shop.installPins(ctx, lock); err != nil {
		return Result{}, err
	}
	listed, err := shop.capture(ctx, "Listing the package's programs", venvPython, "-I", "-c", listPrograms, name)
	if err != nil {
		return Result{}, err
	}
	programs, usual := strings.Fields(listed), name
	if i := slices.IndexFunc(programs, func(program string) bool { return ProjectName(program) == name }); i >= 0 {
		usual = programs[i]
	}
	program, err := chooseProgram(request, usual, programs)
	if err != nil {
		return Result{}, err
	}
	result, err := shop.launcher(ctx, venvDir+"/bin/"+program, sandbox.Python, venvPython)
	if err != nil {
		return Result{}, err
	}
	result.Env = venvEnv()
	return shop.save(ctx, result)
}
