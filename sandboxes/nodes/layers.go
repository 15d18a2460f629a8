package nodes

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strconv"

	"bulkhead/internal/fault"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// SaveLayer ends the sandbox's processes, and stores all that was written outside
// /tmp as a layer of its tenant's. The guest's disk needs room for a second copy.
func (g Guest) SaveLayer(ctx context.Context) (id string, err error) {
	return g.commit(ctx, node.CommitRequest{})
}

func (g Guest) commit(ctx context.Context, request node.CommitRequest) (string, error) {
	request.Ref = g.sandbox.about.Ref
	id, err := call(ctx, g.sandbox.worker.link, node.Commit, request)
	if err != nil && fault.From(err).Code == node.ErrGone.Code {
		err = g.sandbox.explain(ctx, err)
	}
	return id, err
}

// Unpack applies the next uncompressed layer of an OCI image, beside the sandbox's own
// root. The host never reads it.
func (g Guest) Unpack(ctx context.Context, layer io.Reader) error {
	_, err := guest.Chore(ctx, g, "A layer of the image could not be unpacked.", "/", layer, wire.Chore(wire.ChoreUnpack))
	return err
}

// SaveImage stores what was unpacked as a layer for a Template with OwnRoot. It
// returns the user that the image names, or nil if that is root.
func (g Guest) SaveImage(ctx context.Context, namedUser, workDir string) (id string, user *sandbox.User, err error) {
	printed, err := guest.Chore(ctx, g, "The image's user and working folder could not be set up.", "/", nil, wire.Chore(wire.ChoreAdapt, namedUser, workDir))
	if err != nil {
		return "", nil, err
	}
	if json.Unmarshal([]byte(printed), &user) != nil || user != nil && user.UID == 0 {
		return "", nil, &sandbox.Ended{Reason: "The image's user could not be read."}
	}
	id, err = g.commit(ctx, node.CommitRequest{Image: true})
	return id, user, err
}

// StagedMount is where, in a sandbox that makes a layer of mounts, root puts the files of the nth.
func StagedMount(n int) string { return path.Join(wire.ImageDir, wire.MountsDir, strconv.Itoa(n)) }

// SealMount gives the nth mount's files to user, and holds them to their limits. It
// returns a line for each of the last links that it removed, for leading out of the mount.
func (g Guest) SealMount(ctx context.Context, n int, user sandbox.User) (string, error) {
	return guest.Chore(ctx, g, "A mount's files could not be attached.", "/", nil, wire.Chore(wire.ChoreSeal, StagedMount(n), fmt.Sprintf("%d:%d", user.UID, user.GID)))
}

// SaveMounts stores the sealed mounts as a layer for a Template with Mounts.
func (g Guest) SaveMounts(ctx context.Context) (id string, err error) {
	return g.commit(ctx, node.CommitRequest{Image: true})
}
