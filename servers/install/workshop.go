package install

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"bulkhead/internal/plaintext"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

const (
	// caPath is under /tmp, as the caches are, so it stays out of the layer.
	caPath = "/tmp/registry-ca.pem"
	// documentLimit bounds a lock file or a report read from a guest.
	documentLimit = 32 << 20
	tailLimit     = 32 << 10
)

// workshop is one build sandbox.
type workshop struct {
	installer *Installer
	job       Job
	box       *nodes.Sandbox
	base      string
	rules     sandbox.Egress
	// authority is the tenant's CA, once a login needs it.
	authority string
	// These are for the programs that it runs.
	env  map[string]string
	dir  string
	root bool
	// joined are the tenant's own Python indexes that pip uses beside others.
	joined []string
	// hasConda says that it can fetch from conda-forge.
	hasConda bool
}

// open boots a sandbox that reaches hosts, the job's own registries, and what its server is allowed.
func (in *Installer) open(ctx context.Context, job Job, hosts []string, env map[string]string) (*workshop, error) {
	return in.openWithin(ctx, in.limits, job, hosts, env)
}

func (in *Installer) openWithin(ctx context.Context, limits sandbox.Limits, job Job, hosts []string, env map[string]string) (*workshop, error) {
	box, err := in.runtime.Boot(ctx, job.Tenant, node.Boot{Layers: Result{SystemLayer: job.Setup.System, Layer: job.Setup.Tools}.Layers(), Limits: limits, Owner: job.Owner}, sandbox.Egress{}, job.For)
	if err != nil {
		return nil, err
	}
	shop := &workshop{installer: in, job: job, box: box, base: in.runtime.Info().BaseID, env: map[string]string{"HOME": "/tmp"}}
	maps.Copy(shop.env, env)
	if len(hosts) > 0 {
		err = errors.Join(shop.reach(ctx, hosts, nil), shop.usePrivateRegistries(ctx))
	}
	if err != nil {
		shop.close()
		return nil, err
	}
	return shop, nil
}

// reach adds some of the operator's registries, or a login, and the certificates that go with them.
func (w *workshop) reach(ctx context.Context, registries []string, login *Login) error {
	w.rules.Registries = append(w.rules.Registries, registries...)
	if login != nil && !slices.ContainsFunc(w.rules.Credentials, func(c sandbox.Credential) bool { return c.Secret == login.Credential.Secret }) {
		w.rules.Credentials, w.authority = append(w.rules.Credentials, login.Credential), login.Authority
	}
	w.box.SetEgress(w.rules)
	trusted := slices.Concat(w.installer.host.CABundle, []byte("\n"+w.authority))
	if len(bytes.TrimSpace(trusted)) == 0 {
		return nil
	}
	for _, name := range []string{"NODE_EXTRA_CA_CERTS", "PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE", "CARGO_HTTP_CAINFO"} {
		w.env[name] = caPath
	}
	return w.write(ctx, caPath, 0o644, trusted)
}

func (w *workshop) close() { w.box.Destroy() }

// run runs a program with its output in the log. If the program fails, the error
// is a *Failure that starts with what.
func (w *workshop) run(ctx context.Context, what string, argv ...string) (output string, err error) {
	var end tail
	both := io.MultiWriter(w.job.Output, &end)
	err = w.exec(ctx, what, argv, both, both, &end)
	return end.String(), err
}

// capture is run for a program whose short answer is wanted, not logged.
func (w *workshop) capture(ctx context.Context, what string, argv ...string) (string, error) {
	var stdout, stderr tail
	err := w.exec(ctx, what, argv, &stdout, &stderr, &stderr)
	return stdout.String(), err
}

func (w *workshop) exec(ctx context.Context, what string, argv []string, stdout, stderr io.Writer, end *tail) error {
	exit, err := w.box.Exec(ctx, sandbox.Process{Argv: argv, Env: w.env, Dir: w.dir, Root: w.root}, nil, stdout, stderr)
	if err == nil && exit.OK() {
		return nil
	}
	failure := Failf("%s failed: %s %s.", what, path.Base(argv[0]), exit)
	if err != nil {
		select {
		case <-w.box.Done():
			failure = Failf("%s failed. %s", what, w.box.Ended().Reason)
		default:
			return fmt.Errorf("run %s: %w", argv[0], err)
		}
	}
	failure.Stderr = end.String()
	for _, host := range w.box.Blocked() {
		if len(failure.Blocked) < 20 {
			failure.Blocked = append(failure.Blocked, plaintext.Head(host, 300))
		}
	}
	if len(failure.Blocked) > 0 {
		failure.Reason += " A build reaches only the package registries and the server's allowed hosts, and this one was refused " + strings.Join(failure.Blocked, ", ") + "."
	}
	return failure
}

func (w *workshop) write(ctx context.Context, name string, mode fs.FileMode, data []byte) error {
	return w.copy(ctx, name, mode, bytes.NewReader(data))
}

func (w *workshop) copy(ctx context.Context, name string, mode fs.FileMode, content io.Reader) error {
	if err := w.box.WriteFile(ctx, name, mode, content); err != nil {
		return fmt.Errorf("write %s in the build sandbox: %w", name, err)
	}
	return nil
}

func (w *workshop) read(ctx context.Context, name string) ([]byte, error) {
	var data bytes.Buffer
	if err := w.box.ReadFile(ctx, name, &data, documentLimit); err != nil {
		return nil, errors.Join(Failf("The install left no readable %s of at most %d MiB.", path.Base(name), documentLimit>>20), err)
	}
	return data.Bytes(), nil
}

// launcher says how to start a package's program. A script is given straight to
// its interpreter, because only the first process can be reseeded after a restore.
func (w *workshop) launcher(ctx context.Context, program string, runtime sandbox.Runtime, interpreter string) (Result, error) {
	head, err := w.capture(ctx, "Reading "+path.Base(program), "head", "-c", "256", "--", program)
	if err != nil {
		return Result{}, err
	}
	flags, interpreted := interpreterFlags(head, program, runtime)
	if !interpreted {
		return Result{Argv: []string{program}, Runtime: sandbox.Binary}, nil
	}
	return Result{Argv: slices.Concat([]string{interpreter}, flags, []string{program}), Runtime: runtime}, nil
}

// interpreterFlags reports whether a program that begins with head is a script of
// the runtime, and returns the flags on its #! line.
func interpreterFlags(head, program string, runtime sandbox.Runtime) (flags []string, interpreted bool) {
	line, _, _ := strings.Cut(strings.TrimPrefix(head, "\uFEFF"), "\n")
	command, hasShebang := strings.CutPrefix(line, "#!")
	if !hasShebang {
		return nil, runtime == sandbox.Node && slices.Contains([]string{".js", ".mjs", ".cjs"}, path.Ext(program))
	}
	words := strings.Fields(plaintext.Clean(command))
	for i, word := range words {
		if strings.TrimRight(path.Base(word), "0123456789.") == string(runtime) {
			return words[i+1:], true
		}
	}
	return nil, false
}

func (w *workshop) save(ctx context.Context, result Result) (_ Result, err error) {
	if err := w.runSetup(ctx, result); err != nil {
		return Result{}, err
	}
	w.job.Step("Saving the install as a read-only layer")
	result.Base, result.Inert = w.base, result.Inert && len(w.job.Setup.Run) == 0
	result.Layer, err = w.box.SaveLayer(ctx)
	return result, err
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-tailLimit):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data)
}
