package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// handOver makes the folder where commands ran the server's own.
var handOver = fmt.Sprintf(`set -e
kill -9 -1 2>/dev/null || true
mkdir -p %[1]s && chown -hR %[3]d:%[3]d %[1]s
rm -rf %[2]s && ln -s %[1]s %[2]s`, sandbox.WorkDir, sandbox.ServerDir, sandbox.ServerUID)

// Snapshot is a running copy of a snapshot of the sandbox API.
type Snapshot struct {
	Box *nodes.Sandbox
	// OfTemplate says that it lies on more than the base image, and Env is then that template's.
	OfTemplate bool
	Env        map[string]string
}

// Promote saves the files of a snapshot as a layer, and destroys its copy.
func (in *Installer) Promote(ctx context.Context, job Job, snapshot Snapshot, command []string) (Result, error) {
	box, result := snapshot.Box, Result{Argv: slices.Clone(command), Runtime: runtimeOf(command), Env: map[string]string{"PATH": sandbox.ToolsPath}}
	if maps.Copy(result.Env, snapshot.Env); snapshot.OfTemplate {
		return in.promoteWhole(ctx, job, box, result)
	}
	shop := &workshop{job: job, box: box, base: in.runtime.Info().BaseID}
	defer shop.close()
	var output tail
	exit, err := box.Exec(ctx, sandbox.Process{Argv: []string{"sh", "-c", handOver}, Dir: "/", Root: true}, nil, &output, &output)
	if err != nil {
		return Result{}, err
	}
	if !exit.OK() {
		return Result{}, &Failure{Reason: "The snapshot's files could not be given to the server's user.", Stderr: output.String()}
	}
	return shop.save(ctx, result)
}

// promoteWhole makes an image of all that the copy sees, so that the server outlives the template.
func (in *Installer) promoteWhole(ctx context.Context, job Job, box *nodes.Sandbox, result Result) (Result, error) {
	defer box.Destroy()
	shop, err := in.open(ctx, job, nil, nil)
	if err != nil {
		return Result{}, err
	}
	defer shop.close()
	job.Step("Copying its files, with those of its template")
	files, sender := io.Pipe()
	var sending errgroup.Group
	sending.Go(func() error {
		defer func() { _ = sender.Close() }()
		var complaint tail
		exit, err := box.Exec(ctx, sandbox.Process{Argv: wire.Chore(wire.ChoreExportRoot), Dir: "/", Root: true}, nil, sender, &complaint)
		if err == nil && !exit.OK() {
			return &Failure{Reason: "The snapshot's files could not be read.", Stderr: complaint.String()}
		}
		return err
	})
	err = shop.box.Unpack(ctx, files)
	_ = files.Close()
	if sent := sending.Wait(); sent != nil && (err == nil || !errors.Is(sent, io.ErrClosedPipe)) {
		err = sent
	}
	if err != nil {
		return Result{}, err
	}
	job.Step("Saving them as an image")
	result.OwnRoot, result.Runtime, result.Dir = true, sandbox.Binary, sandbox.WorkDir
	result.Layer, _, err = shop.box.SaveImage(ctx, "", result.Dir)
	return result, err
}
