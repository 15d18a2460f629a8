package install

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
)

// GitRequest asks for a server from a repository.
type GitRequest struct {
	Repository
	// Dir is the project's folder in the repository.
	Dir string
	// Runtime and Command are found from the project's files if they are empty.
	Runtime sandbox.Runtime
	Command []string
	Locker  *Locker
}

// project is a checkout that is being installed.
type project struct {
	*workshop
	GitRequest
	commit string
	files  []sandbox.File
}

func (p project) has(names ...string) bool {
	return slices.ContainsFunc(p.files, func(f sandbox.File) bool { return slices.Contains(names, f.Name) })
}

// Git checks a repository out as the server's folder, and installs what its project depends on.
func (in *Installer) Git(ctx context.Context, job Job, request GitRequest) (Result, error) {
	shop, err := in.open(ctx, job, nil, nil)
	if err != nil {
		return Result{}, err
	}
	defer shop.close()
	p := project{workshop: shop, GitRequest: request}
	if p.commit, err = shop.checkOut(ctx, request.Repository, sandbox.ServerDir, request.Locker); err != nil {
		return Result{}, err
	}
	shop.dir = path.Join(sandbox.ServerDir, request.Dir)
	if p.files, err = shop.box.List(ctx, shop.dir); err != nil {
		return Result{}, errors.Join(Failf("The commit %s has no folder %s.", p.commit, request.Dir), err)
	}
	isNode, isPython := p.has("package.json"), p.has("pyproject.toml", "setup.py", "requirements.txt")
	if p.Runtime == "" {
		switch {
		case isNode && isPython:
			return Result{}, Failf("The repository has both a Node and a Python project. Set source.runtime.")
		case isNode:
			p.Runtime = sandbox.Node
		case isPython:
			p.Runtime = sandbox.Python
		default:
			p.Runtime = runtimeOf(request.Command)
		}
	}
	var result Result
	switch {
	case p.Runtime == sandbox.Node && isNode:
		result, err = p.installNode(ctx)
	case p.Runtime == sandbox.Python && isPython:
		result, err = p.installPython(ctx)
	case len(p.Command) == 0:
		err = Failf("The repository has no package.json or pyproject.toml that says how to start it. Set source.command, or source.dir if the project is in a folder.")
	default:
		err = p.lock("", Lock{})
	}
	if err != nil {
		return Result{}, err
	}
	if len(p.Command) > 0 {
		if result.Argv = slices.Clone(p.Command); p.has(p.Command[0]) && runtimeOf(p.Command) == sandbox.Binary {
			result.Argv[0] = "./" + p.Command[0]
		}
		if result.Argv[0] == "python" { // Only a virtual environment has that name.
			result.Argv[0] = "python3"
		}
	}
	if result.Runtime, result.Dir = p.Runtime, shop.dir; startsBun(result.Argv) {
		result.Runtime = sandbox.Binary
	}
	return shop.save(ctx, result)
}

func runtimeOf(command []string) sandbox.Runtime {
	if len(command) > 0 {
		if program := sandbox.Runtime(strings.TrimRight(path.Base(command[0]), "0123456789.")); program == sandbox.Node || program == sandbox.Python {
			return program
		}
	}
	return sandbox.Binary
}

// lock stores the project's dependencies, unless they are locked already.
func (p project) lock(ecosystem string, dependencies Lock) error {
	if p.Locker.Source() != nil {
		return nil
	}
	dependencies.Version, dependencies.Ecosystem = p.commit, ecosystem
	return p.Locker.SaveSource(dependencies)
}

// program picks the one to start, where the definition has no command.
func (p project) program(usual string, programs []string) (string, error) {
	switch slices.Sort(programs); {
	case len(programs) == 1:
		return programs[0], nil
	case slices.Contains(programs, usual):
		return usual, nil
	case len(programs) == 0:
		return "", Failf("The project names no program to run. Set source.command.")
	}
	return "", Failf("The project has several programs. Set source.command to one of: %.500s.", strings.Join(programs, ", "))
}

func (p project) installNode(ctx context.Context) (Result, error) {
	if err := p.reachRegistries(ctx); err != nil {
		return Result{}, err
	}
	// npm reads the second in place of the first, and takes a workspace's folder for its parent's.
	lockPath := path.Join(p.dir, "package-lock.json")
	if p.has("npm-shrinkwrap.json") {
		lockPath = path.Join(p.dir, "npm-shrinkwrap.json")
	}
	npm := func(what string, args ...string) error {
		_, err := p.run(ctx, what, slices.Concat([]string{"npm", "--prefix", p.dir}, args)...)
		return err
	}
	// This keeps the versions of a lock file that the repository has.
	add := func(spec string) (npmTree, []byte, error) {
		p.job.Step("Resolving %s", cmp.Or(spec, "the project's dependencies"))
		args := append([]string{"install", "--package-lock-only", "--package-lock", "--lockfile-version=3", "--ignore-scripts", "--save-exact", "--"}, strings.Fields(spec)...)
		if err := npm("Resolving the project's dependencies", args...); err != nil {
			return nil, nil, err
		}
		document, err := p.read(ctx, lockPath)
		if err != nil {
			return nil, nil, err
		}
		tree, err := parseNPMTree(document)
		return tree, document, err
	}
	if p.Locker.Source() == nil {
		tree, document, err := p.resolveWithNode(ctx, "", add)
		bun := NoBun
		if startsBun(p.Command) {
			bun = BunAsRuntime
		}
		if err == nil {
			err = p.lock("npm", Lock{Packages: tree.dependencies(), NPM: document, Bun: bun})
		}
		if err != nil {
			return Result{}, err
		}
	}
	lock := p.Locker.Lock
	tree, err := parseNPMTree(lock.NPM)
	if err == nil {
		err = p.write(ctx, lockPath, 0o644, lock.NPM)
	}
	for _, name := range []string{nodePackage, bunPackage} {
		if version, own := tree[""].Dependencies[name]; own && err == nil {
			err = npm("Adding "+name, "pkg", "set", "dependencies."+name+"="+version)
		}
	}
	if err == nil && lock.lacksBun() {
		if tree, lock.NPM, err = add(bunPackage + "@latest"); err == nil {
			lock.Packages = tree.dependencies()
			err = p.Locker.SaveSource(lock)
		}
	}
	if err != nil {
		return Result{}, err
	}
	searched, err := p.linkBun(ctx, lock, p.dir)
	if err != nil {
		return Result{}, err
	}
	p.job.Step("Installing the lock's %s", plaintext.Count(len(lock.Packages), "package"))
	err = npm("The install", "ci", "--foreground-scripts")
	if failure, ok := errors.AsType[*Failure](err); ok {
		explain(failure, lock)
	}
	if err == nil && len(p.job.Setup.Run) == 0 {
		p.job.Step("Running the project's build script, if it has one")
		err = npm("The project's build script", "run", "build", "--if-present")
	}
	result := Result{Env: map[string]string{"PATH": p.dir + "/node_modules/.bin:" + searched}}
	if err != nil || len(p.Command) > 0 {
		return result, err
	}
	var bins map[string]string
	_ = json.Unmarshal(tree[""].Bin, &bins) // Anything else is no program.
	name, err := p.program(path.Base(tree[""].Name), slices.Collect(maps.Keys(bins)))
	program := path.Join(p.dir, bins[name])
	result.Argv = onBun(lock.Bun, program, Result{Argv: []string{"node", program}, Runtime: sandbox.Node}).Argv
	return result, err
}

func (p project) installPython(ctx context.Context) (Result, error) {
	if err := p.reachRegistries(ctx); err != nil {
		return Result{}, err
	}
	p.job.Step("Creating a virtual environment")
	if _, err := p.run(ctx, "Creating a virtual environment", "python3", "-m", "venv", venvDir); err != nil {
		return Result{}, err
	}
	// A pyproject.toml may hold only the settings of tools.
	isPackage := p.has("setup.py")
	if p.has("pyproject.toml") {
		text, err := p.read(ctx, p.dir+"/pyproject.toml")
		if err != nil {
			return Result{}, err
		}
		isPackage = isPackage || strings.Contains(string(text), "[project]") || strings.Contains(string(text), "[build-system]")
	}
	var wanted []string
	if isPackage {
		wanted = []string{"."}
	} else if p.has("requirements.txt") {
		wanted = []string{"--requirement", "requirements.txt"}
	}
	var lock Lock
	if p.Locker.Source() == nil && wanted != nil {
		p.job.Step("Resolving the project's dependencies")
		report, err := p.pipReport(ctx, "Resolving the project's dependencies", append([]string{"--dry-run", "--ignore-installed", "--prefer-binary"}, wanted...)...)
		if err == nil {
			lock, err = parsePipReport(report, "")
		}
		if err != nil {
			return Result{}, err
		}
	}
	if err := p.lock("pypi", lock); err != nil {
		return Result{}, err
	}
	p.job.Step("Installing the lock's %s", plaintext.Count(len(p.Locker.Lock.Packages), "package"))
	if err := p.installPins(ctx, p.Locker.Lock); err != nil {
		return Result{}, err
	}
	result := Result{Env: venvEnv()}
	var name, listed string
	if isPackage {
		// Editable, so that a project which reads files beside its code finds them.
		report, err := p.pipReport(ctx, "Installing the project", "--no-deps", "--editable", ".")
		var installed struct {
			Install []struct{ Metadata struct{ Name string } }
		}
		if err == nil && json.Unmarshal(report, &installed) == nil && len(installed.Install) == 1 {
			name = ProjectName(installed.Install[0].Metadata.Name)
			listed, err = p.capture(ctx, "Listing the project's programs", venvPython, "-I", "-c", listPrograms, name, venvDir)
		}
		if err != nil {
			return Result{}, err
		}
	}
	if len(p.Command) > 0 {
		return result, nil
	}
	program, err := p.program(name, strings.Fields(listed))
	result.Argv = []string{venvDir + "/bin/" + program}
	return result, err
}

func (w *workshop) pipReport(ctx context.Context, what string, args ...string) ([]byte, error) {
	if _, err := w.run(ctx, what, append([]string{venvPip, "install", "--report", reportPath}, args...)...); err != nil {
		return nil, err
	}
	return w.readReport(ctx)
}
