package state

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
)

// A state wakes under the programs that made it, which may since have been found unsafe. These
// two files are read at each wake, so a command can change them while Bulkhead serves.
// They are a stored format.
const (
	// trustedName, in the state folder, has the lowest versions that the operator set, by driver.
	trustedName = "trusted.json"
	// allowedName, in a state's folder, has the lowest trusted version in spite of which it may wake.
	allowedName = "allowed"
)

var versionForm = regexp.MustCompile(`^\d{1,9}(\.\d{1,9}){0,3}$`)

func compareVersions(a, b string) int {
	numbers := func(version string) (all []int) {
		for part := range strings.SplitSeq(version, ".") {
			n, _ := strconv.Atoi(part) // What is no number comes first.
			all = append(all, n)
		}
		return append(all, make([]int, max(0, 4-len(all)))...)
	}
	return slices.Compare(numbers(a), numbers(b))
}

// Trust is the lowest trusted version of each driver.
type Trust struct {
	StateDir string
	// Drivers has what this release knows of each, by name.
	Drivers map[string]sandbox.Versions
}

func (t Trust) operators() (map[string]string, error) {
	set := map[string]string{}
	text, err := os.ReadFile(filepath.Join(t.StateDir, trustedName))
	if err == nil {
		err = json.Unmarshal(text, &set)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the lowest trusted versions in %s: %w", trustedName, err)
	}
	return set, nil
}

// Lowest is the release's own, unless the operator's is higher.
func (t Trust) Lowest(driver string) (string, error) {
	set, err := t.operators()
	return slices.MaxFunc([]string{t.Drivers[driver].LowestTrusted, set[driver]}, compareVersions), err
}

// SetLowest replaces the operator's.
func (t Trust) SetLowest(driver, version string) error {
	known, found := t.Drivers[driver]
	switch {
	case !found:
		return fmt.Errorf("there is no driver %.40q", driver)
	case !versionForm.MatchString(version):
		return fmt.Errorf("%.40q is not a version of %s, such as %s", version, driver, known.LowestTrusted)
	case compareVersions(version, known.LowestTrusted) < 0:
		return fmt.Errorf("this release trusts no %s before %s: allow each older state by itself", driver, known.LowestTrusted)
	}
	set, err := t.operators()
	if err != nil {
		return err
	}
	set[driver] = version
	text, _ := json.Marshal(set) // Plain data.
	return renameio.WriteFile(filepath.Join(t.StateDir, trustedName), text, 0o600)
}

// Provenance says which version of its driver a sandbox runs under.
type Provenance struct {
	// Version is empty in a state from before they were recorded.
	Version string `json:"version,omitempty"`
	// AllowedUnder is the lowest trusted version at the time that the operator let it wake. That
	// holds through its later sleeps and for its copies, until the lowest is raised again.
	AllowedUnder string `json:"allowed_under,omitempty"`
}

func (t Trust) provenanceOf(about About, dir string) Provenance {
	allowed, _ := os.ReadFile(filepath.Join(dir, allowedName)) // Most have none.
	return Provenance{cmp.Or(about.Version, t.Drivers[about.Driver].First), cmp.Or(string(allowed), about.AllowedUnder)}
}

func (p Provenance) mayRun(lowest string) bool {
	return compareVersions(p.Version, lowest) >= 0 || compareVersions(p.AllowedUnder, lowest) >= 0
}

// Check says why a sandbox may not run, or returns nil.
func (t Trust) Check(driver string, p Provenance) error {
	lowest, err := t.Lowest(driver)
	if err != nil {
		return fault.New(fault.Forbidden, "runtime_not_trusted", "The lowest trusted version of %s can't be read. The operator's log has the cause.", driver).Because(err)
	}
	if p.mayRun(lowest) {
		return nil
	}
	return fault.New(fault.Forbidden, "runtime_not_trusted", "This sandbox's state was made by %s %s, and this host trusts none before %s. "+
		"The state is kept. Ask the operator to let it wake or to recover its files, or end it and start another.", driver, p.Version, lowest)
}
