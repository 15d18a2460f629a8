package install

import (
	"context"
	"fmt"
	"slices"

	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// handOver makes the folder where commands ran the server's own.
var handOver = fmt.Sprintf(`set -e
kill -9 -1 2>/dev/null || true
mkdir -p %[1]s && chown -hR %[3]d:%[3]d %[1]s
rm -rf %[2]s && ln -s %[1]s %[2]s`, sandbox.WorkDir, sandbox.ServerDir, sandbox.ServerUID)

// Promote saves the files of a copy of a snapshot as a layer, and destroys the copy.
func (in *Installer) Promote(ctx context.Context, job Job, box *nodes.Sandbox, command []string) (Result, error) {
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
	return shop.save(ctx, Result{Argv: slices.Clone(command), Runtime: runtimeOf(command)})
}
