package ondemand

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

const (
	// MaxFileBytes bounds a file that is read or written, as the sandbox's disk does too.
	MaxFileBytes = 64 << 30
	maxPathBytes = 4096
)

// WorkDir is where commands start, and what a relative path is relative to.
const WorkDir = sandbox.WorkDir

// File is an entry of a folder.
type File = sandbox.File

func (s *Service) usePath(ctx context.Context, by Caller, id, name string, work func(box *nodes.Sandbox, name string) error) error {
	_, err := s.find(ctx, by, id)
	if err := cmp.Or(err, checkPath(name)); err != nil {
		return err
	}
	return s.use(ctx, by, id, func(box *nodes.Sandbox) error { return work(box, inGuest(name)) })
}

func checkPath(name string) error {
	if name == "" || len(name) > maxPathBytes || !plaintext.IsText(name) {
		return fault.BadField("path", "path must be absolute, or relative to %s, in at most %d bytes of UTF-8.", sandbox.WorkDir, maxPathBytes)
	}
	return nil
}

// ReadFile copies a regular file to w.
func (s *Service) ReadFile(ctx context.Context, by Caller, id, name string, w io.Writer) error {
	return s.usePath(ctx, by, id, name, func(box *nodes.Sandbox, name string) error {
		err := box.ReadFile(ctx, name, w, MaxFileBytes)
		if errors.Is(err, guest.ErrTooLarge) {
			return fault.New(fault.TooLarge, "too_large", "A file may be at most %d GiB.", MaxFileBytes>>30)
		}
		return err
	})
}

// WriteFile replaces a file whole or not at all, and makes its folders. With no mode,
// it keeps the one that it has, or gets 644.
func (s *Service) WriteFile(ctx context.Context, by Caller, id, name string, mode fs.FileMode, content io.Reader) error {
	return s.usePath(ctx, by, id, name, func(box *nodes.Sandbox, name string) error { return box.PutFile(ctx, name, mode, content) })
}

// ListFiles returns a folder's entries by name.
func (s *Service) ListFiles(ctx context.Context, by Caller, id, name string) (files []File, err error) {
	err = s.usePath(ctx, by, id, name, func(box *nodes.Sandbox, name string) (err error) {
		files, err = box.List(ctx, name)
		return err
	})
	return files, err
}

// PeekFiles is ListFiles for a page that only looks. It resumes nothing, and finds no files in a sandbox that is paused.
func (s *Service) PeekFiles(ctx context.Context, by Caller, id, name string) (files []File, err error) {
	l, err := s.find(ctx, by, id)
	if err := cmp.Or(err, checkPath(name)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, peekPatience)
	defer cancel()
	err = l.change(ctx, func(box *nodes.Sandbox) (err error) {
		if box != nil {
			files, err = box.List(ctx, inGuest(name))
		}
		return err
	})
	if err != nil && ctx.Err() != nil {
		return nil, errSlow
	}
	return files, l.explain(err)
}

// DeleteFile removes a file, a link, or a folder and all that is in it.
func (s *Service) DeleteFile(ctx context.Context, by Caller, id, name string) error {
	return s.usePath(ctx, by, id, name, func(box *nodes.Sandbox, name string) error {
		if path.Clean(name) == "/" {
			return fault.BadField("path", "The root folder can't be deleted. Kill the sandbox instead.")
		}
		return box.Remove(ctx, name)
	})
}
