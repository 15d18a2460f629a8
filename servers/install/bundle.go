package install

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"

	"bulkhead/catalog/bundle"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
)

// BundleRequest asks for an MCP bundle, which is Data or else at URL.
type BundleRequest struct {
	Data        []byte
	URL, SHA256 string
	Config      map[string]string
	// Lock and SaveLock are as in Request.
	Lock     *Lock
	SaveLock func(Lock) error
}

// Bundle unpacks a bundle into the server's folder. It holds its dependencies, so
// nothing is installed and none of its code runs.
func (in *Installer) Bundle(ctx context.Context, job Job, request BundleRequest) (_ Result, err error) {
	data := request.Data
	if request.URL != "" {
		job.Step("Downloading the bundle")
		if data, err = in.download(ctx, job.Tenant, request.URL); err != nil {
			return Result{}, err
		}
	}
	hash := fmt.Sprintf("sha256:%x", sha256.Sum256(data))
	if request.SHA256 != "" && hash != "sha256:"+strings.ToLower(request.SHA256) {
		return Result{}, Failf("The bundle has the hash %s, and not the one in source.sha256.", hash)
	}
	if request.Lock != nil && hash != request.Lock.Packages[0].Hash {
		return Result{}, Failf("The bundle differs from the lock: it has the hash %s, and had %s.", hash, request.Lock.Packages[0].Hash)
	}
	opened, err := bundle.Open(data)
	var command bundle.Command
	if err == nil {
		command, err = opened.Manifest.Launch(request.Config)
	}
	if err != nil {
		return Result{}, Failf("The bundle %v.", err)
	}
	if request.Lock == nil {
		version := plaintext.Head(opened.Manifest.Version, 128)
		if err := request.SaveLock(Lock{Version: version, Packages: []Package{{plaintext.Head(opened.Manifest.Name, 214), version, hash}}}); err != nil {
			return Result{}, fmt.Errorf("store the lock: %w", err)
		}
	}

	job.Step("Unpacking the bundle")
	shop, err := in.open(ctx, job, nil, nil)
	if err != nil {
		return Result{}, err
	}
	defer shop.close()
	files, sender := io.Pipe()
	written := make(chan error, 1)
	go func() {
		written <- opened.WriteTar(sender)
		_ = sender.Close()
	}()
	var output tail
	exit, err := shop.box.Exec(ctx, sandbox.Process{Argv: []string{"tar", "--extract", "--ignore-zeros", "--warning=no-timestamp"}}, files, &output, &output)
	_ = files.Close()
	if damaged := <-written; damaged != nil && !errors.Is(damaged, io.ErrClosedPipe) {
		return Result{}, Failf("The bundle %v.", damaged)
	}
	if err != nil {
		return Result{}, err
	}
	if !exit.OK() {
		return Result{}, &Failure{Reason: "The bundle could not be unpacked.", Stderr: output.String()}
	}

	result := Result{Argv: append([]string{command.Program}, command.Args...), Env: command.Env, Runtime: sandbox.Binary}
	switch program := strings.TrimRight(path.Base(command.Program), "0123456789."); {
	case program == "node":
		result.Runtime = sandbox.Node
	case program == "python" && !strings.Contains(command.Program, "/"):
		result.Runtime, result.Argv[0] = sandbox.Python, "python3"
	case command.Program == opened.Manifest.Server.EntryPoint && !path.IsAbs(command.Program):
		result.Argv[0] = "./" + command.Program
	}
	return shop.save(ctx, result)
}

// download fetches from an address that a tenant gave, so only from a public one.
func (in *Installer) download(ctx context.Context, tenant, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	transport := in.dialer.For(tenant).Transport()
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return nil, Failf("The bundle at %s can't be reached: %v.", request.URL.Host, cmp.Or(errors.Unwrap(err), err))
	}
	defer func() { _ = response.Body.Close() }() // Everything wanted has been read by then.
	if response.StatusCode != http.StatusOK {
		return nil, Failf("%s answered the request for the bundle with status %d.", request.URL.Host, response.StatusCode)
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, bundle.MaxBytes+1))
	switch {
	case err != nil:
		return nil, Failf("The download of the bundle broke off: %v.", err)
	case len(data) > bundle.MaxBytes:
		return nil, Failf("The bundle is larger than %d MiB.", bundle.MaxBytes>>20)
	}
	return data, nil
}
