package nodes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/sandboxes/stored"
)

// In a cluster a data folder is recorded as held by a worker before a sandbox there gets it, and stays so
// until it has been published to the bucket. While it is held, no other worker gets it.

const (
	// publishEvery is also how soon a failure is tried again.
	publishEvery     = 3 * time.Second
	publishingAtOnce = 4
)

func (b *inBucket) errAway(ctx context.Context, f stored.Folder) error {
	name := f.Holder
	known, _ := b.Workers(ctx) // Its volume names it too.
	if i := slices.IndexFunc(known, func(w stored.Worker) bool { return w.Volume == f.Holder }); i >= 0 {
		name = known[i].Name
	}
	return &fault.Error{
		Kind: fault.Unavailable, Code: "data_folder_away", RetryAfter: 10 * time.Second,
		Message: fmt.Sprintf("The newest copy of the data folder is on the worker %s, which is away. No older copy is used unless the operator gives that worker up.", name),
	}
}

// with calls use with a folder's record, which nothing else changes meanwhile.
func (b *inBucket) with(ctx context.Context, tenant string, folder node.Folder, use func(f stored.Folder, found bool) error) error {
	unlock, err := b.busy.Lock(ctx, tenant+" "+folder.Owner+" "+folder.Scope)
	if err != nil {
		return err
	}
	defer unlock()
	f, found, err := b.Folder(ctx, tenant, folder)
	if err != nil {
		return explainIndex(err)
	}
	return use(f, found)
}

func (b *inBucket) place(ctx context.Context, tenant string, n need, start func(*worker) error) error {
	fleet := b.node.fleet
	if n.folder == nil {
		return fleet.place(ctx, n, start)
	}
	return b.with(ctx, tenant, *n.folder, func(f stored.Folder, found bool) (err error) {
		if n.reads && !found {
			return node.ErrNoFolderYet
		}
		w := fleet.onVolume(f.Holder)
		if f.Holder != "" && (w == nil || !n.reads && (w.draining() || !fleet.suits(w, n))) {
			if f, err = b.publish(ctx, f, false); err != nil {
				return err
			}
		}
		if f.Holder == "" {
			if w, err = fleet.choose(ctx, n); err != nil {
				return err
			}
		}
		if _, err := call(ctx, w.link, node.Data, node.DataRequest{Tenant: tenant, Folder: f.Folder, Fetch: &f.Version}); err != nil {
			return err
		}
		if f.Holder == "" && !n.reads {
			f.Holder = w.info.Load().Volume
			if err := b.Save(ctx, f); err != nil {
				return explainIndex(err)
			}
		}
		return start(w)
	})
}

// publish returns a folder with no holder. It needs the folder held by with.
func (b *inBucket) publish(ctx context.Context, f stored.Folder, evict bool) (stored.Folder, error) {
	if f.Holder == "" {
		return f, nil
	}
	w := b.node.fleet.onVolume(f.Holder)
	if w == nil {
		return f, b.errAway(ctx, f)
	}
	publication := &node.Publication{From: f.Version.ID, To: rand.Text(), Evict: evict}
	done, err := call(ctx, w.link, node.Data, node.DataRequest{Tenant: f.Tenant, Folder: f.Folder, Publish: publication})
	if err != nil {
		return f, err
	}
	if f.Holder = ""; !done.Unchanged {
		f.Version, f.Bytes = node.FolderVersion{ID: publication.To}, done.Bytes
	}
	return f, explainIndex(b.Save(ctx, f))
}

func (b *inBucket) released() {
	select {
	case b.due <- struct{}{}:
	default:
	}
}

func (b *inBucket) publishWhenDue(ctx context.Context) error {
	select {
	case <-b.due:
	case <-time.After(publishEvery):
	case <-ctx.Done():
	}
	idle := func(f stored.Folder) bool { return b.node.fleet.onVolume(f.Holder) != nil && b.userOf(f) == nil }
	return b.eachHeld(ctx, idle, func(f stored.Folder) error {
		_, err := b.publish(ctx, f, false)
		return err
	})
}

// eachHeld calls do, within with, for each folder that a worker holds and that is wanted.
func (b *inBucket) eachHeld(ctx context.Context, wanted func(stored.Folder) bool, do func(stored.Folder) error) error {
	held, err := b.Held(ctx)
	var working errgroup.Group
	working.SetLimit(publishingAtOnce)
	for _, listed := range held {
		if !wanted(listed) {
			continue
		}
		working.Go(func() error {
			return b.with(ctx, listed.Tenant, listed.Folder, func(f stored.Folder, _ bool) error {
				if !wanted(f) { // It has woken meanwhile.
					return nil
				}
				return do(f)
			})
		})
	}
	return cmp.Or(err, working.Wait())
}

// userOf returns the sandbox that is awake on a folder, or nil.
func (b *inBucket) userOf(f stored.Folder) *Sandbox {
	if w := b.node.fleet.onVolume(f.Holder); w != nil {
		for _, s := range w.roster.all() {
			if s.about.Tenant == f.Tenant && s.about.Folder != nil && *s.about.Folder == f.Folder {
				return s
			}
		}
	}
	return nil
}

// Publish returns once the bucket has every data folder of a cluster's as it is now, or was a moment ago.
// The sandboxes that use them are put to sleep between their calls.
func (d Data) Publish(ctx context.Context) error {
	b := d.node.storage.(*inBucket)
	return b.eachHeld(ctx, func(stored.Folder) bool { return true }, func(f stored.Folder) error {
		if user := b.userOf(f); user != nil {
			if resume := d.node.Events.quiet(ctx, node.Question{Tenant: f.Tenant, Sandbox: user.ID(), Sleep: true}); resume != nil {
				resume()
			}
		}
		_, err := b.publish(ctx, f, false)
		return err
	})
}

func (b *inBucket) sizes(ctx context.Context, tenant, owner string, scopes []string) (node.FolderSizes, error) {
	folders, err := b.FoldersOf(ctx, tenant, owner)
	sizes, byScope := node.FolderSizes{Count: len(folders), ByScope: map[string]int64{}}, map[string]int64{}
	for _, f := range folders {
		byScope[f.Scope], sizes.Bytes = f.Bytes, sizes.Bytes+f.Bytes
	}
	for _, scope := range scopes {
		if bytes, found := byScope[scope]; found {
			sizes.ByScope[scope] = bytes
		}
	}
	return sizes, explainIndex(err)
}

func (b *inBucket) usage(tenant, owner string) node.FolderSizes {
	ctx, cancel := context.WithTimeout(b.life, indexPatience)
	defer cancel()
	sizes, _ := b.sizes(ctx, tenant, owner, nil)
	return sizes
}

func (b *inBucket) change(ctx context.Context, request node.DataRequest) error {
	if !request.All {
		return b.with(ctx, request.Tenant, request.Folder, func(f stored.Folder, found bool) error {
			switch {
			case !found:
				return node.ErrNoFolder
			case request.MoveTo != "":
				return b.move(ctx, f, request.MoveTo)
			}
			if err := b.Delete(ctx, f); err != nil {
				return explainIndex(err)
			}
			return b.dropCopies(ctx, f)
		})
	}
	folders, err := b.FoldersOf(ctx, request.Tenant, request.Owner)
	for _, f := range folders {
		if failed := b.change(ctx, node.DataRequest{Tenant: f.Tenant, Folder: f.Folder}); !fault.Is(failed, fault.NotFound) {
			err = errors.Join(err, failed)
		}
	}
	return explainIndex(err)
}

// dropCopies also ends the sandbox that uses one. A worker that is away drops its own later.
func (b *inBucket) dropCopies(ctx context.Context, f stored.Folder) error {
	return b.node.fleet.each(func(w *worker) error {
		if _, err := call(ctx, w.link, node.Data, node.DataRequest{Tenant: f.Tenant, Folder: f.Folder}); !fault.Is(err, fault.NotFound) {
			return err
		}
		return nil
	})
}

func (b *inBucket) move(ctx context.Context, f stored.Folder, scope string) error {
	if scope == f.Scope {
		return node.ErrFolderExists
	}
	return b.with(ctx, f.Tenant, node.Folder{Owner: f.Owner, Scope: scope}, func(_ stored.Folder, taken bool) (err error) {
		if taken {
			return node.ErrFolderExists
		}
		if f, err = b.publish(ctx, f, true); err != nil {
			return err
		}
		if err := b.Move(ctx, f, scope); err != nil {
			return explainIndex(err)
		}
		return b.dropCopies(ctx, f)
	})
}

// replace changes nothing until the bucket has the new drive, which gets there under a scope that is nobody's.
func (b *inBucket) replace(ctx context.Context, s *Sandbox, folder node.Folder) error {
	version := rand.Text()
	draft := node.DataRequest{Tenant: s.about.Tenant, Folder: node.Folder{Owner: folder.Owner, Scope: "upload " + version}}
	if _, err := s.commit(ctx, node.CommitRequest{Folder: &draft.Folder}); err != nil {
		return err
	}
	defer func(deletion node.DataRequest) { _, _ = call(b.life, s.worker.link, node.Data, deletion) }(draft)
	draft.Publish = &node.Publication{To: version}
	done, err := call(ctx, s.worker.link, node.Data, draft)
	if err != nil {
		return err
	}
	return b.with(ctx, draft.Tenant, folder, func(f stored.Folder, _ bool) error {
		f.Version, f.Holder, f.Bytes = node.FolderVersion{ID: version}, "", done.Bytes
		if err := b.Save(ctx, f); err != nil {
			return explainIndex(err)
		}
		return b.dropCopies(ctx, f)
	})
}
