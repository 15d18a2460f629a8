package image

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"bulkhead/runtime/bucket"
)

// Two builds of an image differ, and a snapshot needs the very bytes that it was taken on. So the
// workers of a cluster all use the one that the first of them built.

// ensureShared is ensure for an image that all workers must agree on.
func (s *Store) ensureShared(ctx context.Context, name, recipe string, fill func(root string) error) (string, error) {
	if s.parts == nil {
		return s.ensure(ctx, name, recipe, fill)
	}
	prefix := s.prefixOf(name, recipe)
	key := bucket.ImagesPrefix + strings.TrimSuffix(filepath.Base(prefix), "-")
	for {
		digest, err := s.parts.Value(ctx, key)
		if errors.Is(err, bucket.ErrMissing) {
			var built string
			if built, err = s.ensure(ctx, name, recipe, fill); err == nil {
				digest, err = share(ctx, s.parts, built)
			}
		}
		if err != nil {
			return "", err
		}
		path := prefix + string(digest) + extension
		if _, err = os.Stat(path); err != nil {
			err = s.parts.Link(ctx, string(digest), path)
		}
		if errors.Is(err, bucket.ErrMissing) { // It was collected while no worker ran.
			if err = s.parts.Delete(ctx, key); err == nil {
				continue
			}
		}
		if err != nil {
			return "", err
		}
		_, err = s.parts.Store(ctx, path)
		for _, other := range s.list(name + "-") {
			if other != path {
				err = errors.Join(err, os.Remove(other))
			}
		}
		return path, err
	}
}

// share offers a base or a system image to a cluster, and returns the digest of the one that the
// cluster has for its recipe from then on.
func share(ctx context.Context, parts *bucket.Parts, path string) ([]byte, error) {
	digest, err := parts.Store(ctx, path)
	if err != nil {
		return nil, err
	}
	return parts.Agree(ctx, bucket.ImagesPrefix+strings.TrimSuffix(ID(path), "-"+digest), []byte(digest))
}

// Keep tells the cluster that the two shared images are still in use.
func (s *Store) Keep(ctx context.Context) error {
	_, errBase := s.parts.Store(ctx, s.Base)
	_, errSystem := s.parts.Store(ctx, s.System)
	return errors.Join(errBase, errSystem)
}

// Fetch is Layer that first looks in the cluster's bucket for one that this worker lacks.
func (s *Store) Fetch(ctx context.Context, tenant, id string) (path string, found bool, err error) {
	if path, found = s.Layer(tenant, id); found || path == "" || s.parts == nil {
		return path, found, nil
	}
	if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
		err = s.parts.Link(ctx, id, path)
	}
	if errors.Is(err, bucket.ErrMissing) {
		return path, false, nil
	}
	return path, err == nil, err
}

// Export fills an empty folder with a cluster's shared images and some tenants' layers, as a host keeps them.
func Export(ctx context.Context, parts *bucket.Parts, dir string, layers map[string][]string) error {
	shared, err := parts.List(ctx, bucket.ImagesPrefix)
	if err = cmp.Or(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	for key := range shared {
		digest, err := parts.Value(ctx, key)
		if err == nil {
			err = parts.Link(ctx, string(digest), filepath.Join(dir, filepath.Base(key)+"-"+string(digest)+extension))
		}
		if err != nil && !errors.Is(err, bucket.ErrMissing) {
			return err
		}
	}
	for tenant, ids := range layers {
		for _, id := range ids {
			if _, _, err := (&Store{dir: dir, parts: parts}).Fetch(ctx, tenant, id); err != nil {
				return err
			}
		}
	}
	return nil
}

// Import is the reverse of Export, for all that a host's folder has.
func Import(ctx context.Context, parts *bucket.Parts, dir string) error {
	images, _ := fs.Glob(os.DirFS(dir), "*"+extension) // The patterns are good.
	layers, _ := fs.Glob(os.DirFS(dir), "layers/*/*"+extension)
	for _, name := range images {
		if _, err := share(ctx, parts, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	for _, name := range layers {
		if _, err := parts.Store(ctx, filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
