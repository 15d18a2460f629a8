package install

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
)

const (
	manifestPath = sandbox.ServerDir + "/package.json"
	npmLockPath  = sandbox.ServerDir + "/package-lock.json"
	modulesDir   = sandbox.ServerDir + "/node_modules/"
)

// nodePackage is the npm package that holds Node itself for this architecture.
var nodePackage = "node-linux-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)

// npmQuiet keeps npm to its job, and addresses out of its lock.
var npmQuiet = map[string]string{
	"npm_config_omit_lockfile_registry_resolved": "true", "npm_config_audit": "false", "npm_config_fund": "false", "npm_config_update_notifier": "false",
	"npm_config_progress": "false", "npm_config_fetch_retry_mintimeout": "1000", "npm_config_fetch_retry_maxtimeout": "5000",
}

// openForNPM opens a workshop that reaches the registries which a package is installed from.
func (in *Installer) openForNPM(ctx context.Context, job Job, request Request) (*workshop, error) {
	registry, err := in.registry(ctx, job, "npm", in.host.NPM)
	if err != nil {
		return nil, err
	}
	hosts := hostSet{}
	hosts.add(registry)
	env := maps.Clone(npmQuiet)
	env["npm_config_registry"] = registry.String()
	for scope, address := range in.host.NPMScopes {
		hosts.add(address)
		env["npm_config_"+scope+":registry"] = address.String()
	}
	scope, _, _ := strings.Cut(request.Package, "/")
	home := cmp.Or(in.host.NPMScopes[scope], registry)
	if job.Setup.hasRegistry("npm") {
		// The package may be the tenant's own. Any other shows where its dependencies are served from.
		_, _ = in.index.npmVersions(ctx, registry, "ms", hosts)
	} else if _, err := in.index.npmVersions(ctx, home, request.Package, hosts); errors.Is(err, errNotListed) {
		return nil, Failf("The npm registry has no package named %s. Check its spelling.", request.Package)
	} else if err != nil {
		return nil, err
	}
	return in.open(ctx, job, hosts.list(), env)
}

func (in *Installer) npm(ctx context.Context, job Job, request Request) (Result, error) {
	shop, err := in.openForNPM(ctx, job, request)
	if err != nil {
		return Result{}, err
	}
	defer shop.close()
	if request.Lock == nil || request.Lock.lacksBun() {
		lock, err := resolveNPM(ctx, shop, request)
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
	}
	return installNPM(ctx, shop, request)
}

// resolveNPM makes the lock, or adds Bun to it. It unpacks no package and runs no script.
func resolveNPM(ctx context.Context, shop *workshop, request Request) (Lock, error) {
	add := func(spec string) (npmTree, []byte, error) {
		shop.job.Step("Resolving %s", spec)
		_, err := shop.run(ctx, "Resolving "+spec, "npm", "install", "--package-lock-only", "--ignore-scripts", "--save-exact", "--", spec)
		if failure, ok := errors.AsType[*Failure](err); ok && strings.Contains(failure.Stderr, "No matching version found for "+spec+".") {
			failure.Reason = fmt.Sprintf("The npm registry has no version that matches %s.", spec)
		}
		if err != nil {
			return nil, nil, explainPrivate(err, spec)
		}
		document, err := shop.read(ctx, npmLockPath)
		if err != nil {
			return nil, nil, err
		}
		tree, err := parseNPMTree(document)
		return tree, document, err
	}
	if old := request.Lock; old != nil {
		if _, err := writeProject(ctx, shop, *old); err != nil {
			return Lock{}, err
		}
		tree, document, err := add(bunPackage + "@latest")
		if err != nil {
			return Lock{}, err
		}
		lock, err := tree.lock(request.Package, document)
		lock.Bun = old.Bun
		return lock, err
	}
	if err := writeManifest(ctx, shop, nil); err != nil {
		return Lock{}, err
	}
	tree, document, err := shop.resolveWithNode(ctx, request.Package+"@"+cmp.Or(request.Version, "latest"), add)
	if err != nil {
		return Lock{}, err
	}
	lock, err := tree.lock(request.Package, document)
	lock.ResolvedAt = time.Now().UTC()
	return lock, err
}

// resolveWithNode adds spec, and then a newer Node if the image's doesn't suit the tree.
func (w *workshop) resolveWithNode(ctx context.Context, spec string, add func(spec string) (npmTree, []byte, error)) (npmTree, []byte, error) {
	tree, document, err := add(spec)
	if err != nil {
		return nil, nil, err
	}
	have, err := w.capture(ctx, "Reading Node's version", "node", "--version")
	if have = strings.TrimSpace(have); err != nil || tree.runsOn(have) {
		return tree, document, err
	}
	in := w.installer
	registry, err := in.registry(ctx, w.job, "npm", in.host.NPM)
	if err != nil {
		return nil, nil, err
	}
	offered, err := in.index.npmVersions(ctx, registry, nodePackage, hostSet{})
	if err != nil && !errors.Is(err, errNotListed) {
		return nil, nil, err
	}
	if newer := tree.newerNode(have, offered); newer != "" {
		return add(nodePackage + "@" + newer)
	}
	w.job.Step("No newer Node suits every package's engines, so Node %s is used", have)
	return tree, document, nil
}

func writeManifest(ctx context.Context, shop *workshop, dependencies map[string]string) error {
	manifest, err := json.Marshal(struct {
		Name         string            `json:"name"`
		Private      bool              `json:"private"`
		Dependencies map[string]string `json:"dependencies,omitempty"`
	}{"hosted-server", true, dependencies})
	if err != nil {
		return err
	}
	return shop.write(ctx, manifestPath, 0o644, manifest)
}

// writeProject writes the files that npm would have left after making a lock.
func writeProject(ctx context.Context, shop *workshop, lock Lock) (npmTree, error) {
	tree, err := parseNPMTree(lock.NPM)
	if err != nil {
		return nil, err
	}
	return tree, errors.Join(writeManifest(ctx, shop, tree[""].Dependencies), shop.write(ctx, npmLockPath, 0o644, lock.NPM))
}

func installNPM(ctx context.Context, shop *workshop, request Request) (Result, error) {
	lock := *request.Lock
	tree, err := writeProject(ctx, shop, lock)
	if err != nil {
		return Result{}, err
	}
	program, err := tree.program(request)
	if err != nil {
		return Result{}, err
	}
	searched, err := shop.linkBun(ctx, lock, sandbox.ServerDir)
	if err != nil {
		return Result{}, err
	}
	shop.job.Step("Installing %s@%s from its lock of %s", request.Package, lock.Version, plaintext.Count(len(lock.Packages), "package"))
	inert, err := shop.installTree(ctx, tree)
	if failure, ok := errors.AsType[*Failure](err); ok {
		explain(failure, lock)
	}
	if err != nil {
		return Result{}, err
	}

	// npm drops an optional package that fails, even on its hash, and succeeds.
	document, err := shop.read(ctx, modulesDir+".package-lock.json")
	if err != nil {
		return Result{}, err
	}
	installed, err := parseNPMTree(document)
	if err != nil {
		return Result{}, err
	}
	names := installed.names()
	if difference := compareInstalls(request.Previous, names); difference != "" {
		return Result{}, Failf("The install differs from the first one made from this lock: %s.", difference)
	}

	node := "node"
	if _, own := tree[""].Dependencies[nodePackage]; own {
		node = modulesDir + nodePackage + "/bin/node"
	}
	program = path.Join(modulesDir, request.Package, program)
	result, err := shop.launcher(ctx, program, sandbox.Node, node)
	if err != nil {
		return Result{}, err
	}
	result = onBun(lock.Bun, program, result)
	result.Inert = inert
	result.Packages, result.Env = names, map[string]string{"PATH": modulesDir + ".bin:" + searched}
	return shop.save(ctx, result)
}

// installTree reports whether it ran no script. The lock names every package that has one, except those for which npm makes one up.
func (w *workshop) installTree(ctx context.Context, tree npmTree) (inert bool, err error) {
	if !tree.mayHaveScripts() {
		if _, err := w.run(ctx, "The install", "npm", "ci", "--ignore-scripts"); err != nil {
			return false, err
		}
		found, err := w.capture(ctx, "Looking for native code", "find", modulesDir, "-name", "binding.gyp", "-print", "-quit")
		if err != nil || found == "" {
			return err == nil, err
		}
	}
	_, err = w.run(ctx, "The install", "npm", "ci", "--foreground-scripts")
	return false, err
}

// compareInstalls names what one sorted list has and the other lacks.
func compareInstalls(before, now []string) string {
	if len(before) == 0 {
		return ""
	}
	differences := map[string]bool{}
	for _, side := range []struct {
		from, in []string
		verb     string
	}{{before, now, " is missing"}, {now, before, " is new"}} {
		for _, name := range side.from {
			if _, found := slices.BinarySearch(side.in, name); !found {
				differences[name+side.verb] = true
			}
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(differences)), "; ")
}
