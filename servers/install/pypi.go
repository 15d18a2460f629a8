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
	"time"

	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
)

const (
	venvDir    = sandbox.ServerDir + "/venv"
	venvPython = venvDir + "/bin/python"
	venvPip    = venvDir + "/bin/pip"
	reportPath = "/tmp/report.json"
	pinsPath   = "/tmp/pins.txt"
)

// listPrograms prints the files that a distribution put in a venv's bin. The venv's own Python would run its .pth files.
const listPrograms = `
import glob, importlib.metadata, sys
found = importlib.metadata.distributions(name=sys.argv[1], path=glob.glob(sys.argv[2] + "/lib/python*/site-packages"))
for file in next(iter(found)).files or []:
    if file.parts[0] == ".." and file.parts[-2] == "bin":
        print(file.name)
`

var (
	separators    = regexp.MustCompile(`[-_.]+`)
	pinnedName    = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)
	pinnedVersion = regexp.MustCompile(`^[0-9v][\w.+!-]*$`)
	pipError      = regexp.MustCompile(`(?m)^ERROR: (No matching distribution found for .*|Package \S+ requires a different Python.*|Cannot install .*)$`)
	pinnedHash    = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// ProjectName returns a requirement's name in its normal form (PEP 503).
func ProjectName(requirement string) string {
	name, _, _ := strings.Cut(requirement, "[")
	return separators.ReplaceAllString(strings.ToLower(name), "-")
}

// requirement is the request as pip takes it.
func (r Request) requirement() string {
	if r.Version != "" && !strings.ContainsAny(r.Version[:1], "~<>=!") {
		return r.Package + "==" + r.Version
	}
	return r.Package + r.Version
}

// venvShop is a workshop with a virtual environment, which is made again when it has to be.
type venvShop struct {
	*workshop
	boot func() (*workshop, error)
	// used says that a package's code has run in it.
	used bool
}

// renew starts again in a new sandbox.
func (v *venvShop) renew() error {
	v.close()
	fresh, err := v.boot()
	if err == nil {
		v.workshop, v.used = fresh, false
	}
	return err
}

func (w *workshop) createVenv(ctx context.Context, python []CondaPackage) error {
	program, err := w.preparePython(ctx, python)
	if err == nil {
		w.job.Step("Creating a virtual environment")
		_, err = w.run(ctx, "Creating a virtual environment", program, "-m", "venv", "--clear", venvDir)
	}
	return err
}

func (in *Installer) pypi(ctx context.Context, job Job, request Request) (Result, error) {
	hosts, env, err := in.pypiAccess(ctx, job, ProjectName(request.Package))
	if err != nil {
		return Result{}, err
	}
	shop := &venvShop{boot: func() (*workshop, error) { return in.open(ctx, job, hosts.list(), env) }}
	if shop.workshop, err = shop.boot(); err != nil {
		return Result{}, err
	}
	defer func() { shop.close() }()
	hasVenv := request.Lock == nil
	if request.Lock == nil {
		lock, err := shop.resolveNewest(ctx, request)
		if err != nil {
			return Result{}, err
		}
		if err := request.SaveLock(lock); err != nil {
			return Result{}, fmt.Errorf("store the lock: %w", err)
		}
		request.Lock = &lock
		if result, found := request.alreadyInstalled(); found {
			return result, nil
		}
		if hasVenv = !shop.used; shop.used {
			if err := shop.renew(); err != nil {
				return Result{}, err
			}
		}
	}
	if !hasVenv {
		if err := shop.createVenv(ctx, request.Lock.Python); err != nil {
			return Result{}, err
		}
	}
	return installPyPI(ctx, shop.workshop, request)
}

// resolveNewest locks the newest release that the request allows, on the Python that it names, or the
// image's if it can, and otherwise on another. It never takes an older release in its place.
func (v *venvShop) resolveNewest(ctx context.Context, request Request) (lock Lock, err error) {
	release, err := v.findRelease(ctx, request)
	if err != nil {
		return lock, err
	}
	request.Version = release.Version
	resolve := func(python []CondaPackage) (lock Lock, err error) {
		if err = v.createVenv(ctx, python); err == nil {
			lock, v.used, err = resolvePyPI(ctx, v.workshop, request, venvPip)
		}
		lock.Python = python
		return lock, err
	}
	if request.Python != "" {
		python, err := v.namedPython(ctx, request, release)
		if err != nil {
			return lock, err
		}
		return resolve(python)
	}
	name, advice := ProjectName(request.Package)+" "+release.Version, " No older release is taken in its place: name one in source.version if you want it."
	refusal := Failf("%s has no file that can be installed on Python 3.%d on Linux%s.", name, release.Own, needs(release.Requires))
	if slices.Contains(release.Minors, release.Own) {
		var failed bool
		lock, err = resolve(nil)
		if refusal, failed = errors.AsType[*Failure](err); !failed || !needsOther.MatchString(refusal.Stderr) {
			return lock, err
		}
		refusal.Reason = fmt.Sprintf("%s can't be installed on Python 3.%d: %s", name, release.Own, whyUnsatisfied(refusal))
		if err := v.renew(); err != nil {
			return lock, err
		}
	}
	v.job.Step("%s", refusal.Reason)
	python, err := v.choosePython(ctx, request.requirement(), release)
	if failure, ok := errors.AsType[*Failure](err); ok {
		failure.Reason = refusal.Reason + " Another Python could not be had. " + failure.Reason + advice
	}
	if err != nil {
		return lock, err
	}
	if python == nil {
		refusal.Reason += " No other Python that conda-forge has would do."
		if v.job.Setup.hasRegistry("pypi") { // pip says the same of an index that refuses it.
			refusal.Reason += " If a dependency is private, check the secret and the user in build.registries."
		}
		refusal.Reason += advice
		return lock, refusal
	}
	return resolve(python)
}

func needs(requires string) string {
	if requires == "" {
		return ""
	}
	return ": it needs Python " + plaintext.Head(requires, 100)
}

// whyUnsatisfied returns pip's last word on it, as a sentence.
func whyUnsatisfied(failure *Failure) string {
	found := pipError.FindAllStringSubmatch(failure.Stderr, -1)
	if found == nil {
		return "its dependencies conflict."
	}
	return "pip says “" + plaintext.Head(found[len(found)-1][1], 300) + "”."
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

// resolvePyPI makes the lock of one version. Wheels resolve without running anything. A source
// distribution states its dependencies only when its build code runs, so those are
// the second try, and ranCode then says that the sandbox must not be used again.
func resolvePyPI(ctx context.Context, shop *workshop, request Request, pip ...string) (lock Lock, ranCode bool, err error) {
	spec := request.requirement()
	resolve := func(flag string) error {
		_, err := shop.run(ctx, "Resolving "+spec, slices.Concat(pip, []string{"install", "--dry-run", "--ignore-installed", "--report", reportPath, flag, "--", spec})...)
		return err
	}
	shop.job.Step("Resolving %s", spec)
	err = resolve("--only-binary=:all:")
	if _, ok := errors.AsType[*Failure](err); ok && shop.box.Ended() == nil {
		shop.job.Step("Wheels alone don't satisfy %s. Resolving with source distributions", spec)
		ranCode, err = true, resolve("--prefer-binary")
	}
	if err != nil {
		return lock, ranCode, err
	}
	if lock, err = shop.reportedLock(ctx, request); !ranCode {
		lock.ResolvedAt = time.Now().UTC()
	}
	return lock, ranCode, err
}

func (w *workshop) reportedLock(ctx context.Context, request Request) (Lock, error) {
	report, err := w.readReport(ctx)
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
	shop.job.Step("Installing %s@%s from its lock of %s", name, lock.Version, plaintext.Count(len(lock.Packages), "package"))
	if err := shop.installPins(ctx, lock); err != nil {
		return Result{}, err
	}
	listed, err := shop.capture(ctx, "Listing the package's programs", "python3", "-I", "-c", listPrograms, name, venvDir)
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
	result.Env, result.Inert = venvEnv(), !lock.ResolvedAt.IsZero()
	return shop.save(ctx, result)
}
