package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"bulkhead/internal/redact"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

const (
	maxImageLayers = 256
	// maxImageConfig bounds the one part of an image, beside its manifest, that the host parses.
	maxImageConfig = 4 << 20
)

// ImageRequest asks for an OCI image.
type ImageRequest struct {
	Image string
	// Entrypoint replaces the image's, and its default arguments with it.
	Entrypoint []string
	// Login returns "user:password" for the registry at a host:port. It is nil for a public image.
	Login func(target string) (string, error)
	// Lock and SaveLock are as in Request.
	Lock     *Lock
	SaveLock func(Lock) error
}

// CheckImage reports whether text names an image, as docker pull takes it.
func CheckImage(text string) bool {
	_, err := name.ParseReference(text)
	return err == nil
}

// Image pulls an image on the host, from a public address, and unpacks it in a sandbox.
// A tag is resolved once, to the digest of this architecture's manifest.
func (in *Installer) Image(ctx context.Context, job Job, request ImageRequest) (_ Result, err error) {
	puller, err := in.newPuller(ctx, job, request)
	if err != nil {
		return Result{}, err
	}
	defer puller.close()
	platform := v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
	image, err := remote.Image(puller.ref, append(puller.options, remote.WithPlatform(platform))...)
	if err != nil {
		return Result{}, puller.explain(err)
	}
	lock, config, layers, err := puller.describe(image)
	if err != nil {
		return Result{}, err
	}
	if config.OS != platform.OS || config.Architecture != platform.Architecture {
		return Result{}, Failf("The image is for %.32s/%.32s, and this host runs %s.", config.OS, config.Architecture, platform)
	}
	result := launchOf(config.Config, request.Entrypoint)
	if request.Lock == nil {
		if err := request.SaveLock(lock); err != nil {
			return Result{}, fmt.Errorf("store the lock: %w", err)
		}
	}

	shop, err := in.open(ctx, job, nil, nil)
	if err != nil {
		return Result{}, err
	}
	defer shop.close()
	for i, layer := range layers {
		job.Step("Unpacking layer %d of %d", i+1, len(layers))
		if err := puller.unpack(ctx, shop.box, layer); err != nil {
			return Result{}, err
		}
	}
	job.Step("Saving the image %s", lock.Version)
	result.Layer, result.User, err = shop.box.SaveImage(ctx, config.Config.User, result.Dir)
	return result, err
}

func launchOf(config v1.Config, entrypoint []string) Result {
	result := Result{OwnRoot: true, Runtime: sandbox.Binary, Argv: config.Entrypoint, DefaultArgs: config.Cmd, Dir: path.Clean("/" + config.WorkingDir), Env: map[string]string{}}
	if len(entrypoint) > 0 {
		result.Argv, result.DefaultArgs = slices.Clone(entrypoint), nil
	}
	for _, pair := range config.Env {
		// Root's home is not the server's to write to.
		if variable, value, ok := strings.Cut(pair, "="); ok && pair != "HOME=/root" {
			result.Env[variable] = value
		}
	}
	return result
}

type puller struct {
	registry string
	login    authn.Authenticator
	hidden   *redact.Set
	// ref is the locked digest, if there is one.
	ref     name.Reference
	options []remote.Option
	close   func()
}

func (in *Installer) newPuller(ctx context.Context, job Job, request ImageRequest) (*puller, error) {
	ref, err := name.ParseReference(request.Image)
	if err != nil {
		return nil, err
	}
	if request.Lock != nil {
		ref = ref.Context().Digest(request.Lock.Version)
	}
	p := &puller{ref: ref, registry: ref.Context().RegistryStr(), login: authn.Anonymous, hidden: &redact.Set{}}
	if request.Login != nil {
		if err := p.logIn(request.Login); err != nil {
			return nil, err
		}
	}
	guarded := in.dialer.For(job.Tenant).Transport()
	p.options, p.close = []remote.Option{remote.WithContext(ctx), remote.WithTransport(guarded), remote.WithAuth(p.login)}, guarded.CloseIdleConnections
	job.Step("Resolving %s", ref)
	return p, nil
}

func (p *puller) logIn(login func(target string) (string, error)) error {
	target := p.registry
	if _, _, err := net.SplitHostPort(target); err != nil {
		target += ":443"
	}
	value, err := login(target)
	if err != nil {
		return err
	}
	user, password, ok := strings.Cut(value, ":")
	if !ok {
		return Failf(`The secret in source.login must be "user:password".`)
	}
	p.hidden.AddWithParts(value, "[secret]")
	p.hidden.AddWithParts(password, "[secret]")
	p.login = &authn.Basic{Username: user, Password: password}
	return nil
}

func (p *puller) describe(image v1.Image) (lock Lock, config *v1.ConfigFile, layers []v1.Layer, err error) {
	manifest, err := image.Manifest()
	if err != nil {
		return lock, nil, nil, p.explain(err)
	}
	if len(manifest.Layers) > maxImageLayers || manifest.Config.Size < 0 || manifest.Config.Size > maxImageConfig {
		return lock, nil, nil, Failf("An image may have at most %d layers, and a configuration of %d MiB.", maxImageLayers, maxImageConfig>>20)
	}
	digest, err := image.Digest()
	if err == nil {
		config, err = image.ConfigFile()
	}
	if err == nil {
		layers, err = image.Layers()
	}
	if err != nil {
		return lock, nil, nil, p.explain(err)
	}
	lock = Lock{Version: digest.String(), Packages: []Package{{p.ref.Context().Name(), "manifest", digest.String()}}}
	for i, layer := range manifest.Layers {
		lock.Packages = append(lock.Packages, Package{p.ref.Context().Name(), fmt.Sprintf("layer %d", i+1), layer.Digest.String()})
	}
	return lock, config, layers, nil
}

// unpack streams a layer, whose digest is checked as its last byte is read.
func (p *puller) unpack(ctx context.Context, box *nodes.Sandbox, layer v1.Layer) error {
	content, err := layer.Uncompressed()
	if err != nil {
		return p.explain(err)
	}
	defer func() { _ = content.Close() }() // A failure shows in the reading.
	received, sender := io.Pipe()
	pulled := make(chan error, 1)
	go func() {
		_, err := io.Copy(sender, content)
		pulled <- err
		_ = sender.Close()
	}()
	err = box.Unpack(ctx, received)
	_ = received.Close()
	if broken := <-pulled; broken != nil && (err == nil || !errors.Is(broken, io.ErrClosedPipe)) {
		return p.explain(broken)
	}
	return err
}

func (p *puller) explain(err error) error {
	if refused, ok := errors.AsType[*transport.Error](err); ok {
		switch refused.StatusCode {
		case http.StatusNotFound:
			return Failf("The registry at %s has no such image. Check its name and its tag.", p.registry)
		case http.StatusUnauthorized, http.StatusForbidden:
			return Failf("The registry at %s refused to give the image. Check its name. A private one needs a secret with a valid login in source.login.", p.registry)
		}
		return Failf("The registry at %s answered with status %d.", p.registry, refused.StatusCode)
	}
	return Failf("The image could not be pulled from %s: %.500s.", p.registry, p.hidden.String(err.Error()))
}
