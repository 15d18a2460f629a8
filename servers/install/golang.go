package install

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/module"

	"bulkhead/internal/plaintext"
)

// A Go program is built as the one dependency of an empty module. That chooses the versions
// which "go install" would, and leaves a go.mod and a go.sum to lock.
const (
	goModuleDir = "/tmp/module"
	emptyModule = "module hosted-server\n\ngo 1.21\n"
	// largeModule shows where a proxy sends large downloads.
	largeModule = "golang.org/toolchain/@v/v0.0.1-go1.21.0.linux-amd64.zip"
)

var (
	goSum   = regexp.MustCompile(`^h1:[A-Za-z0-9+/]{43}=$`)
	goError = regexp.MustCompile(`(?m)^(?:go|verifying \S+): (.*(?:\n\t.*)?)$`)
)

// goEnv lets a module that needs a newer Go have it from the proxy. go.mod then names that version.
var goEnv = map[string]string{"GOPATH": "/tmp/go", "GOTOOLCHAIN": "auto", "GOFLAGS": "-buildvcs=false", "CGO_ENABLED": "1", "CC": "gcc", "CXX": "g++"}

func (in *Installer) golang(ctx context.Context, job Job, request Request) (Result, error) {
	c := in.newCompilation(toolchain{"Go", "go-nocgo", "go", goEnv, in.connectGo}, request)
	defer c.finish()
	program, err := c.fetchGo(ctx, job, c.lock.Tools != nil)
	if err == nil && program.usesC && c.job.Setup.Tools == "" {
		job.Step("The program has C in it, so it gets a C compiler")
		program, err = c.fetchGo(ctx, job, true)
	}
	if err != nil {
		return Result{}, err
	}
	if !program.usesC {
		c.env["CGO_ENABLED"] = "0"
	}
	job.Step("Compiling %s@%s from its lock of %s", request.Package, c.lock.Version, plaintext.Count(len(c.lock.Packages), "module"))
	name := goProgramName(request.Package)
	if _, err := c.run(ctx, "Compiling the program", "go", "build", "-mod=readonly", "-trimpath", "-o", programDir+"/"+name, "--", request.Package); err != nil {
		return Result{}, err
	}
	return c.saveProgram(ctx, name)
}

// fetchGo boots a sandbox, and downloads the program's modules, which it first locks if need be. None of their code runs.
func (c *compilation) fetchGo(ctx context.Context, job Job, withC bool) (program goProgram, err error) {
	if !c.resolved() {
		c.lock.Files = map[string]string{"go.mod": emptyModule}
	}
	if err = c.boot(ctx, job, withC); err == nil {
		c.dir, err = goModuleDir, c.writeLockFiles(ctx, goModuleDir)
	}
	if err != nil {
		return program, err
	}
	if spec := c.Package + "@" + goQuery(c.Version); !c.resolved() {
		job.Step("Resolving %s", spec)
		if _, err := c.run(ctx, "Resolving "+spec, "go", "get", "--", spec); err != nil {
			return program, explainGo(err)
		}
	}
	listed, err := c.report(ctx, "Fetching the program's modules", "go", "list", "-mod=readonly", "-deps", "-json=ImportPath,Name,Module,CgoFiles", "--", c.Package)
	if err != nil {
		return program, explainGo(err)
	}
	if program, err = parseGoList(listed, c.Package); err != nil || c.resolved() {
		return program, err
	}
	if err := c.readLockFiles(ctx, goModuleDir, "go.mod", "go.sum"); err != nil {
		return program, err
	}
	c.lock.Version, c.lock.Packages = program.version, program.modules
	return program, c.saveLock()
}

var bareVersion = regexp.MustCompile(`^\d+\.\d`)

// goQuery adds the v that people leave out.
func goQuery(version string) string {
	if bareVersion.MatchString(version) {
		return "v" + version
	}
	return cmp.Or(version, "latest")
}

// goProgramName is the name that "go install" gives.
func goProgramName(importPath string) string {
	if prefix, major, ok := module.SplitPathVersion(importPath); ok && strings.HasPrefix(major, "/") {
		return path.Base(prefix)
	}
	return path.Base(importPath)
}

// connectGo takes from the toolchain the settings that the host has not.
func (in *Installer) connectGo(ctx context.Context, w *workshop) error {
	maps.Copy(w.env, in.host.Go)
	printed, err := w.capture(ctx, "Finding the module proxy", "go", "env", "GOPROXY", "GOSUMDB")
	if err != nil {
		return err
	}
	listed, sums, _ := strings.Cut(printed, "\n")
	hosts, proxies := hostSet{}, goProxies(listed)
	var addresses []string
	for _, proxy := range proxies {
		addresses = append(addresses, proxy.String())
		in.index.addDownloads(ctx, proxy, []string{largeModule}, hosts)
	}
	// The setting is "off", or a name with or without its key, and then perhaps its address.
	if fields := strings.Fields(sums); len(fields) > 0 && fields[0] != "off" {
		name, _, _ := strings.Cut(fields[len(fields)-1], "+")
		for _, address := range goProxies(name) {
			hosts.add(address)
		}
	}
	w.env["GOPROXY"] = strings.Join(addresses, ",")
	return w.reach(ctx, hosts.list(), nil)
}

// goProxies returns the entries of GOPROXY that a sandbox can use.
func goProxies(setting string) (proxies []*url.URL) {
	for _, entry := range strings.FieldsFunc(setting, func(r rune) bool { return r == ',' || r == '|' }) {
		if entry = strings.TrimSpace(entry); strings.ContainsAny(entry, ".:") && !strings.Contains(entry, ":/") && !path.IsAbs(entry) {
			entry = "https://" + entry
		}
		if address, err := parseRegistry(entry); err == nil {
			proxies = append(proxies, address)
		}
	}
	return proxies
}

// goProgram is what "go list" says of a program and its dependencies.
type goProgram struct {
	// version is that of its own module, and modules are all that it has code from.
	version string
	modules []Package
	usesC   bool
}

func parseGoList(document []byte, importPath string) (program goProgram, err error) {
	modules := map[Package]bool{}
	for decoder := json.NewDecoder(bytes.NewReader(document)); decoder.More(); {
		var listed struct {
			ImportPath, Name string
			Module           *struct{ Path, Version, Sum string }
			CgoFiles         []string
		}
		switch err := decoder.Decode(&listed); {
		case err != nil:
			return program, Failf("Go wrote a list of packages that can't be read.")
		case listed.Module == nil: // The standard library.
			continue
		}
		p := Package{listed.Module.Path, listed.Module.Version, listed.Module.Sum}
		switch isProgram := listed.ImportPath == importPath; {
		case len(p.Name)+len(p.Version) > 512 || module.Check(p.Name, p.Version) != nil || !goSum.MatchString(p.Hash):
			return program, Failf("The module %.200q has no version or no hash, so it can't be locked.", p.Name)
		case isProgram && listed.Name != "main":
			return program, Failf("%s is a library, not a program. A module's programs are often under cmd/.", importPath)
		case isProgram:
			program.version = p.Version
		}
		modules[p], program.usesC = true, program.usesC || len(listed.CgoFiles) > 0
	}
	if program.version == "" {
		return program, Failf("Go did not resolve %s.", importPath)
	}
	program.modules = slices.SortedFunc(maps.Keys(modules), func(a, b Package) int { return cmp.Compare(a.String(), b.String()) })
	return program, nil
}

// explainGo gives Go's last word as the reason.
func explainGo(err error) error {
	failure, ok := errors.AsType[*Failure](err)
	if !ok || len(failure.Blocked) > 0 {
		return err
	}
	what, _, _ := strings.Cut(failure.Reason, " failed")
	for _, match := range goError.FindAllStringSubmatch(failure.Stderr, -1) {
		switch said := strings.Join(strings.Fields(match[1]), " "); {
		case strings.HasPrefix(said, "downloading "):
		case strings.Contains(said, "checksum mismatch"):
			failure.Reason = fmt.Sprintf("The module proxy differs from the lock or from the checksum database: %.500s.", strings.Join(strings.Fields(match[0]), " "))
		case strings.Contains(said, "404 Not Found") || strings.Contains(said, "410 Gone"):
			failure.Reason = what + " failed: the module proxy has no such module or version. Check source.package and source.version."
		default:
			failure.Reason = fmt.Sprintf("%s failed: %.500s.", what, strings.TrimRight(said, "."))
		}
	}
	return err
}
