package install

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
)

// A package that can't be installed on the image's Python gets one from conda-forge, since
// neither Debian nor PyPI has others. conda's own library fetches it, and is not kept.
const (
	ownPythonDir = sandbox.ServerDir + "/python"
	condaTool    = "py-rattler==0.30.0"
	condaToolDir = "/tmp/rattler"
	condaListing = "/tmp/python.json"
	// maxPythonsTried bounds those whose wheels are looked for.
	maxPythonsTried = 4
)

var (
	//go:embed newest_release.py
	newestRelease string
	//go:embed conda_python.py
	condaPython string

	condaFile = regexp.MustCompile(`^[\w-]+/\w[\w.+!-]{0,254}$`)
	// needsOther is how pip says that nothing suits, which may be the Python's doing.
	needsOther = regexp.MustCompile(`(?m)^ERROR: (?:No matching distribution|ResolutionImpossible|Package \S+ requires a different Python)`)
)

// CondaPackage is one of those that make up a Python. It is a stored format.
type CondaPackage struct {
	Package
	Build string `json:"build"`
	// File is its path in the channel.
	File string `json:"file"`
}

// pythonRelease is what newest_release.py prints. A Python is known by its minor version.
type pythonRelease struct {
	Version, Requires string
	// Minors are the Pythons that it can be installed on, and Own is the image's.
	Minors []int
	Own    int
}

// findRelease returns the newest release that a request allows, whichever Python that needs.
func (w *workshop) findRelease(ctx context.Context, request Request) (release pythonRelease, err error) {
	spec := request.requirement()
	w.job.Step("Finding the newest release of %s", spec)
	printed, err := w.capture(ctx, "Finding the newest release of "+spec, "python3", "-c", newestRelease, spec)
	switch {
	case err != nil:
		return release, err
	case json.Unmarshal([]byte(printed), &release) != nil || release.Version != "" && (len(release.Version) > 128 || !pinnedVersion.MatchString(release.Version)):
		return release, Failf("The Python package index's list of releases for %s can't be read.", request.Package)
	case release.Version == "" && w.job.Setup.hasRegistry("pypi"): // An index that refuses looks the same.
		return release, Failf("The Python package index has no version that matches %s. If it is private, check the secret and the user in build.registries.", spec)
	case release.Version == "":
		return release, Failf("The Python package index has no version that matches %s.", spec)
	}
	return release, nil
}

// others are the Pythons that it may be tried on beside the image's, the nearest first, and of two the newer.
func (r pythonRelease) others() []int {
	distance := func(minor int) int { return max(minor-r.Own, r.Own-minor) }
	others := slices.DeleteFunc(slices.Clone(r.Minors), func(minor int) bool { return minor == r.Own })
	slices.SortFunc(others, func(a, b int) int { return cmp.Or(distance(a)-distance(b), b-a) })
	return others[:min(len(others), maxPythonsTried)]
}

// choosePython returns a Python on which wheels satisfy the release. If there is none, and
// the release rules out the image's, it returns the nearest that it allows. Otherwise it returns nil.
func (w *workshop) choosePython(ctx context.Context, spec string, release pythonRelease) ([]CondaPackage, error) {
	var fallbacks []int
	for _, minor := range release.others() {
		w.job.Step("Looking for wheels of %s for Python 3.%d", spec, minor)
		_, err := w.capture(ctx, "Looking for wheels", "python3", "-m", "pip", "install", "--dry-run", "--ignore-installed", "--only-binary=:all:",
			"--python-version", fmt.Sprintf("3.%d.99", minor), "--target", "/tmp/unused", "--", spec)
		if _, failed := errors.AsType[*Failure](err); failed && w.box.Ended() == nil {
			fallbacks = append(fallbacks, minor)
			continue
		}
		if err != nil {
			return nil, err
		}
		if python, err := w.solvePython(ctx, minor); python != nil || err != nil {
			return python, err
		}
	}
	for i := 0; i < len(fallbacks) && !slices.Contains(release.Minors, release.Own); i++ {
		if python, err := w.solvePython(ctx, fallbacks[i]); python != nil || err != nil {
			return python, err
		}
	}
	return nil, nil
}

// solvePython returns nil if the channel has no such Python.
func (w *workshop) solvePython(ctx context.Context, minor int) (python []CondaPackage, err error) {
	printed, err := w.conda(ctx, fmt.Sprintf("Finding Python 3.%d in conda-forge", minor), "solve", fmt.Sprint("3.", minor))
	if err != nil {
		return nil, err
	}
	invalid := func(p CondaPackage) bool {
		return !condaFile.MatchString(p.File) || !pinnedHash.MatchString(strings.TrimPrefix(p.Hash, "sha256:")) || len(p.Name)+len(p.Version)+len(p.Build) > 512
	}
	if json.Unmarshal([]byte(printed), &python) != nil || slices.ContainsFunc(python, invalid) {
		return nil, Failf("The list of packages for Python 3.%d can't be read.", minor)
	}
	if len(python) == 0 {
		return nil, nil
	}
	slices.SortFunc(python, func(a, b CondaPackage) int { return cmp.Compare(a.Name, b.Name) })
	return python, nil
}

// preparePython installs a lock's Python, if it has one, and returns the program to run.
func (w *workshop) preparePython(ctx context.Context, python []CondaPackage) (program string, err error) {
	at := slices.IndexFunc(python, func(p CondaPackage) bool { return p.Name == "python" })
	if at < 0 {
		return "python3", nil
	}
	listing, _ := json.Marshal(python) // Plain data.
	if err = w.write(ctx, condaListing, 0o644, listing); err == nil {
		_, err = w.conda(ctx, "Installing Python "+plaintext.Head(python[at].Version, 32)+" from conda-forge", "install", condaListing, ownPythonDir)
	}
	return ownPythonDir + "/bin/python3", err
}

// conda runs one of conda_python.py's verbs on the channel.
func (w *workshop) conda(ctx context.Context, what, verb string, args ...string) (printed string, err error) {
	w.job.Step("%s", what)
	channel, err := w.installer.registry(ctx, w.job, "conda", w.installer.host.Conda)
	if err == nil && !w.hasConda {
		if err = errors.Join(w.addCondaTool(ctx), w.reach(ctx, []string{Target(channel)}, nil)); err == nil {
			w.hasConda = true
		}
	}
	if err != nil {
		return "", err
	}
	return w.capture(ctx, what, slices.Concat(condaCommand(verb), []string{channel.String()}, args)...)
}

func condaCommand(verb string) []string {
	return []string{"env", "PYTHONPATH=" + condaToolDir, "python3", "-P", "-c", condaPython, verb}
}

// addCondaTool installs it from the operator's index, whichever the build has.
func (w *workshop) addCondaTool(ctx context.Context) error {
	name, _, _ := strings.Cut(condaTool, "==")
	hosts, env, err := w.installer.pypiAccess(ctx, Job{Tenant: w.job.Tenant}, name)
	if err == nil {
		err = w.reach(ctx, hosts.list(), nil)
	}
	if err != nil {
		return err
	}
	argv := []string{"env"}
	for name, value := range env {
		argv = append(argv, name+"="+value)
	}
	_, err = w.capture(ctx, "Installing "+name, append(argv, "python3", "-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--target", condaToolDir, condaTool)...)
	return err
}

// condaChannel is conda-forge at the host's mirror, which conda's own variable names.
func condaChannel(alias *url.URL) *url.URL {
	if alias == nil {
		return nil
	}
	return alias.JoinPath("conda-forge/")
}
