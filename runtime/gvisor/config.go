package gvisor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"bulkhead/runtime/driverkit"
)

const (
	runscPart  = "runsc"
	helpersDir = "gvisor-bin"
	// sentryPart is gVisor's kernel.
	sentryPart = helpersDir + "/gvisor_sentry"
	// versionTime is how long a program may take to say its version.
	versionTime = 30 * time.Second
)

// parts are the files of gVisor that the driver needs, as a release lays them out.
var parts = []string{
	runscPart,
	sentryPart,
	helpersDir + "/gvisor-sentry-prewarmer",
	helpersDir + "/gvisor-proc-umounter",
	helpersDir + "/runsc-fd-parking",
}

// Config says where gVisor is.
type Config struct {
	// BinDir is the folder of the bulkhead program, where `make setup` puts gVisor.
	BinDir string
	// Runsc, if set, is the path of an operator's own runsc. The folder gvisor-bin is
	// beside it, or beside the file that it links to.
	Runsc string
}

// Check returns which gVisor Open would use, or why it can't use it.
func (c Config) Check(ctx context.Context) (string, error) {
	programs, err := c.programs()
	if err != nil {
		return "", err
	}
	runsc := programs.Path(runscPart)
	version, err := checkVersion(ctx, runsc, runsc)
	return fmt.Sprintf("version %s, at %s", version, runsc), err
}

func (c Config) programs() (*driverkit.Programs, error) {
	runsc, err := filepath.Abs(cmp.Or(c.Runsc, filepath.Join(c.BinDir, runscPart)))
	if err != nil {
		return nil, err
	}
	if err := isProgram(runsc); err != nil {
		return nil, fmt.Errorf("gVisor's runsc is missing: %w", err)
	}
	dir := filepath.Dir(runsc)
	if _, absent := os.Stat(filepath.Join(dir, helpersDir)); absent != nil {
		if runsc, err = filepath.EvalSymlinks(runsc); err != nil {
			return nil, err
		}
		dir = filepath.Dir(runsc)
	}
	programs := &driverkit.Programs{Dir: dir, Names: parts, Elsewhere: map[string]string{runscPart: runsc}}
	for _, part := range parts {
		if err := isProgram(programs.Path(part)); err != nil {
			return nil, fmt.Errorf("%s lacks its helpers, which gVisor %s and newer keep in the folder %s beside it: %w", runsc, Version, helpersDir, err)
		}
	}
	return programs, nil
}

func isProgram(path string) error {
	info, err := os.Stat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Mode()&0o111 == 0) {
		err = fmt.Errorf("%s is not a program", path)
	}
	return err
}

// label finds the date in that of a release, such as release-20261207.1, or of the Go module.
var label = regexp.MustCompile(`(20\d{6})(\.[1-9]\d{0,8})?`)

// checkVersion asks the runsc at path, and calls it name. A build with no label counts as
// Versions.First, as state with no version on record does.
func checkVersion(ctx context.Context, path, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, versionTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.Env = []string{}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s doesn't run: %w", name, err)
	}
	line, _, _ := strings.Cut(string(out), "\n")
	if !strings.HasPrefix(line, "runsc version ") {
		return "", fmt.Errorf("%s is not gVisor's runsc: its version is %.80q", name, line)
	}
	version := cmp.Or(label.FindString(line), Versions.First)
	if version < Version {
		return "", fmt.Errorf("%s is too old: it is gVisor %s, and Bulkhead needs %s or newer", name, version, Version)
	}
	return version, nil
}
