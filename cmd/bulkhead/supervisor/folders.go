package supervisor

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"bulkhead/runtime/sandbox"
	"bulkhead/servers/archive"
)

// foldersName is in the data folder, and is a stored format: a JSON list of paths.
const foldersName = "host-folders.json"

// Folders is the host folders that the operator has approved for any tenant. Its value is the data
// folder. The database says for which tenant, but the front can write there, and can't write here.
type Folders string

func (f Folders) path() string { return filepath.Join(string(f), foldersName) }

func (f Folders) read() (paths []string, err error) {
	text, err := os.ReadFile(f.path())
	if err == nil {
		err = json.Unmarshal(text, &paths)
	}
	return paths, err
}

// change edits the list, which is nil if there is none yet, under a lock.
func (f Folders) change(edit func(paths []string) []string) error {
	lock, err := os.OpenFile(f.path()+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	paths, err := f.read()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read %s: %w", f.path(), err)
	}
	next := append([]string{}, edit(slices.Clone(paths))...)
	if paths != nil && slices.Equal(paths, next) {
		return nil
	}
	text, _ := json.Marshal(next) // Plain data.
	return renameio.WriteFile(f.path(), text, 0o600, renameio.WithTempDir(string(f)))
}

// Seed makes the list of the database's paths, in a data folder that has none yet.
func (f Folders) Seed(stored []string) error {
	return f.change(func(paths []string) []string {
		if paths == nil {
			return stored
		}
		return paths
	})
}

// Set adds a path or removes it.
func (f Folders) Set(path string, approved bool) error {
	return f.change(func(paths []string) []string {
		if paths = slices.DeleteFunc(paths, func(other string) bool { return other == path }); approved {
			paths = append(paths, path)
		}
		return paths
	})
}

type folderPath struct{ Approved, Name string }

type folderCopy struct {
	folderPath
	As     string
	Limits archive.Limits
}

// folderPiece is the next part of a tar, or why there is none.
type folderPiece struct {
	Data []byte `json:",omitempty"`
	// Refusal is an archive.Error.
	Refusal string `json:",omitempty"`
	// Path could not be read, and Cause says why.
	Path, Cause string `json:",omitempty"`
}

func (f Folders) check(p folderPath) error {
	if paths, _ := f.read(); !slices.Contains(paths, p.Approved) || !sandbox.Within(filepath.Clean(p.Name), p.Approved) {
		return &fs.PathError{Path: p.Approved, Err: errors.New("the operator must approve it again")}
	}
	return nil
}

func (f Folders) find(_ context.Context, p folderPath) (bool, error) {
	if err := f.check(p); err != nil {
		return false, err
	}
	_, err := os.Lstat(filepath.Clean(p.Name))
	return err == nil, nil
}

type pieceWriter func(folderPiece) error

func (send pieceWriter) Write(p []byte) (int, error) { return len(p), send(folderPiece{Data: p}) }

func (f Folders) copy(_ context.Context, c folderCopy, send func(folderPiece) error) error {
	w := bufio.NewWriterSize(pieceWriter(send), 256<<10)
	err := f.check(c.folderPath)
	if err == nil {
		err = archive.FromHost(w, c.Approved, c.Name, c.As, c.Limits)
	}
	if refusal, ok := errors.AsType[archive.Error](err); ok {
		return send(folderPiece{Refusal: string(refusal)})
	}
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		return send(folderPiece{Path: unread.Path, Cause: unread.Err.Error()})
	}
	return errors.Join(err, w.Flush())
}

// Exists implements hostfolders.Files.
func (c Client) Exists(ctx context.Context, approved, name string) bool {
	found, _ := findInFolder.Do(ctx, c.rpc, folderPath{approved, name}) // What can't be asked isn't there.
	return found
}

// Copy implements hostfolders.Files.
func (c Client) Copy(ctx context.Context, w io.Writer, approved, name, as string, limits archive.Limits) error {
	return copyFolder.Each(ctx, c.rpc, folderCopy{folderPath{approved, name}, as, limits}, func(piece folderPiece) error {
		switch {
		case piece.Refusal != "":
			return archive.Error(piece.Refusal)
		case piece.Cause != "":
			return &fs.PathError{Op: "read", Path: piece.Path, Err: errors.New(piece.Cause)}
		}
		_, err := w.Write(piece.Data)
		return err
	})
}
