package datafolder

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/journal"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/datadrive"
	"bulkhead/runtime/node"
	"bulkhead/runtime/packed"
	"bulkhead/runtime/sandbox"
)

// In a cluster the front names the version of a data folder that is the newest in the bucket. A drive here
// is used only if it comes from that version, so a folder never goes back in time.

const (
	lineageExtension = ".lineage"
	driveName        = "drive"
	// publishPatience is the wait for a sandbox that has just ended to let go of its drive.
	publishPatience = 2 * time.Second
)

// lineage is the file beside a drive that says where it comes from. It is a stored format.
type lineage struct {
	// Versions are the one that the drive came from, and any that it was published as since. The front
	// may have died before it heard of the latter.
	Versions []string `json:"versions"`
	// Changed says that a sandbox has had the drive since the last of them.
	Changed bool `json:"changed,omitempty"`
}

// published is what a folder's object says beside the drive. It is a stored format.
type published struct {
	Lease  string `json:"lease,omitempty"`
	Guests bool   `json:"guests,omitempty"`
}

func readLineage(path string) (l lineage, _ error) {
	text, err := os.ReadFile(path + lineageExtension)
	if err == nil {
		err = json.Unmarshal(text, &l)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return l, err
}

func (l lineage) write(path string) error {
	text, _ := json.Marshal(l) // Plain data.
	dir := filepath.Dir(path)
	return cmp.Or(os.MkdirAll(dir, 0o700), renameio.WriteFile(path+lineageExtension, text, 0o600, renameio.WithTempDir(dir)), journal.SyncDir(dir))
}

// markChanged needs the drive's lock held.
func (s *Store) markChanged(path string) error {
	if s.bucket == nil {
		return nil
	}
	l, err := readLineage(path)
	if err != nil || len(l.Versions) == 0 { // It was deleted since it was fetched.
		return cmp.Or(err, error(errDriveBusy))
	}
	l.Changed = true
	return l.write(path)
}

var errOutdated = &sandbox.Ended{Reason: "The server's data folder has been changed on another worker."}

// Fetch makes sure that a folder's drive comes from a version.
func (s *Store) Fetch(ctx context.Context, tenant string, f node.Folder, v node.FolderVersion) error {
	path := s.path(tenant, f)
	if l, err := readLineage(path); err != nil || slices.Contains(l.Versions, v.ID) {
		return cmp.Or(err, os.Chtimes(path+lineageExtension, time.Time{}, time.Now())) // Collect then spares it.
	}
	return s.evict(ctx, path, errOutdated, func() error {
		err := Remove(path)
		if err == nil && !v.Empty {
			err = s.download(ctx, bucket.FolderKey(tenant, v.ID), path)
		}
		if err != nil {
			return err
		}
		return lineage{Versions: []string{v.ID}}.write(path)
	})
}

func (s *Store) download(ctx context.Context, key, path string) error {
	work := s.NewScratch()
	defer func() { _ = os.RemoveAll(work) }()
	if err := os.MkdirAll(work, 0o700); err != nil {
		return err
	}
	about, err := bucket.GetFiles[published](ctx, s.bucket, key, work)
	if err != nil {
		return fmt.Errorf("download the data folder %s: %w", key, err)
	}
	drive := filepath.Join(work, driveName)
	if err = os.Chmod(drive, 0o600); err == nil && about.Guests {
		err = datadrive.HandToGuest(drive)
	}
	if err == nil {
		err = datadrive.Move(drive, path)
	}
	if err != nil {
		return err
	}
	return renameio.WriteFile(path+leaseExtension, []byte(about.Lease), 0o600)
}

// Publish copies a folder to the bucket as a new version, unless it has not changed.
func (s *Store) Publish(ctx context.Context, tenant string, f node.Folder, p node.Publication) (done node.Published, err error) {
	path := s.path(tenant, f)
	publish := func() (err error) {
		done, err = s.upload(ctx, tenant, path, p)
		return err
	}
	if p.Evict {
		err = s.evict(ctx, path, errMoved, publish)
		return done, err
	}
	waiting, cancel := context.WithTimeoutCause(ctx, publishPatience, errDriveBusy)
	defer cancel()
	unlock, err := s.busy.Lock(waiting, path)
	if err != nil {
		return done, err
	}
	defer unlock()
	err = publish()
	return done, err
}

func (s *Store) upload(ctx context.Context, tenant, path string, p node.Publication) (node.Published, error) {
	l, err := readLineage(path)
	switch {
	case err != nil:
		return node.Published{}, err
	case p.From == "":
	case !slices.Contains(l.Versions, p.From), !l.Changed && l.Versions[len(l.Versions)-1] == p.From:
		return node.Published{Unchanged: true}, nil
	case !hasDrive(path):
		return node.Published{Unchanged: true}, Remove(path)
	}
	var about published
	if about.Guests, err = datadrive.Still(path); err != nil {
		return node.Published{}, err
	}
	lease, _ := os.ReadFile(path + leaseExtension) // One that was uploaded has none.
	about.Lease = string(lease)
	if err := bucket.PutFiles(ctx, s.bucket, bucket.FolderKey(tenant, p.To), about, packed.Files{driveName: path}); err != nil {
		return node.Published{}, err
	}
	return node.Published{Bytes: new(diskuse.Counter).Add(path)}, lineage{Versions: []string{p.From, p.To}}.write(path)
}

// fetched lists the paths of the drives that have a lineage.
func (s *Store) fetched() (paths []string) {
	names, _ := fs.Glob(os.DirFS(s.dir), "data/*/*/*"+lineageExtension) // The pattern is good.
	for _, name := range names {
		paths = append(paths, filepath.Join(s.dir, strings.TrimSuffix(name, lineageExtension)))
	}
	return paths
}

// Unpublished counts the folders whose newest copy is here alone.
func (s *Store) Unpublished() (count int) {
	for _, path := range s.fetched() {
		if l, _ := readLineage(path); l.Changed {
			count++
		}
	}
	return count
}

// Collect removes a cluster's worker's copies that were last used before cutoff. It spares those that are
// held, which is by tenant, and all of some other tenants.
func (s *Store) Collect(held map[string][]node.Folder, others []string, cutoff time.Time) (err error) {
	spared := map[string]bool{}
	for tenant, folders := range held {
		for _, f := range folders {
			spared[s.path(tenant, f)] = true
		}
	}
	for _, tenant := range others {
		spared[filepath.Join(s.dir, tenantDir(tenant))] = true
	}
	never, cancel := context.WithCancel(context.Background())
	cancel()
	for _, path := range s.fetched() {
		unlock, busy := s.busy.Lock(never, path)
		if busy != nil {
			continue
		}
		if info, missing := os.Stat(path + lineageExtension); missing == nil && info.ModTime().Before(cutoff) && !spared[path] && !spared[filepath.Dir(filepath.Dir(path))] {
			err = errors.Join(err, Remove(path))
		}
		unlock()
	}
	return err
}

// Export writes a version of a folder as one host keeps it.
func (s *Store) Export(ctx context.Context, tenant string, f node.Folder, version string) error {
	return s.download(ctx, bucket.FolderKey(tenant, version), s.path(tenant, f))
}

// Drives lists those of all data folders, as Path names them.
func (s *Store) Drives() []string {
	names, _ := fs.Glob(os.DirFS(s.dir), "data/*/*/*"+driveExtension) // The pattern is good.
	return names
}
