package install

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/archive"
)

// MountLimits bound one mount's files.
var MountLimits = archive.Limits{Files: wire.MaxMountFiles, Bytes: wire.MaxMountBytes}

// Mount is where one mount's files come from. With no source, it is an empty folder.
type Mount struct {
	Path string
	// Tar writes its content, and TarAs a file or a folder under the given name.
	Tar   func(io.Writer) error
	TarAs func(w io.Writer, name string) error
	Git   *Repository
}

// Mounts makes the layer that holds the mounts' files, which user owns. Its sandbox runs no code of the tenant's.
func (in *Installer) Mounts(ctx context.Context, job Job, mounts []Mount, user *sandbox.User, locker *Locker) (string, error) {
	job.Setup = Setup{}
	shop, err := in.open(ctx, job, nil, nil)
	if err != nil {
		return "", err
	}
	defer shop.close()
	shop.root = true
	for i, mount := range mounts {
		job.Step("Attaching %s", mount.Path)
		err := shop.fill(ctx, nodes.StagedMount(i), mount, locker)
		if err == nil {
			var removed string
			removed, err = shop.box.SealMount(ctx, i, sandbox.Process{User: user}.RunsAs())
			_, _ = io.WriteString(job.Output, removed) // The log takes everything.
		}
		if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
			return "", Failf("The mount at %s could not be made: %s", mount.Path, cmp.Or(ended.Stderr, ended.Reason))
		}
		if refused, ok := errors.AsType[archive.Error](err); ok {
			return "", Failf("The mount at %s %v.", mount.Path, refused)
		}
		if err != nil {
			return "", err
		}
	}
	job.Step("Saving the mounts as a read-only layer")
	return shop.box.SaveMounts(ctx)
}

func (w *workshop) fill(ctx context.Context, dir string, mount Mount, locker *Locker) error {
	write := mount.Tar
	if mount.TarAs != nil {
		name := path.Base(dir)
		dir, write = path.Dir(dir), func(w io.Writer) error { return mount.TarAs(w, name) }
	}
	if _, err := w.run(ctx, "Making a folder", "mkdir", "-p", dir); err != nil {
		return err
	}
	switch {
	case mount.Git != nil:
		delete(w.env, "GIT_CONFIG_COUNT") // An earlier mount's login is not this one's.
		_, err := w.checkOut(ctx, *mount.Git, dir, locker)
		return err
	case write != nil:
		return w.box.Extract(ctx, sandbox.Process{Dir: dir, Root: true}, write)
	}
	return nil
}
