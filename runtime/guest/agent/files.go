package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"bulkhead/internal/tail"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// openRegular refuses pipes and devices, which could block for ever.
func openRegular(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, flags|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s is not a regular file", path), err, file.Close())
	}
	return file, nil
}

func writeFile(conn *wire.Conn, path string, mode fs.FileMode) (rest, error) {
	if err := makeParents(filepath.Dir(path)); err != nil {
		return nil, err
	}
	file, err := openRegular(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	return func() error {
		content := &patientWriter{w: file}
		err := conn.ReceiveAll(content)
		err = errors.Join(err, content.err, file.Chown(sandbox.ServerUID, sandbox.ServerUID), file.Chmod(mode.Perm()), file.Close())
		var reply wire.Reply
		if err != nil {
			reply.Error = err.Error()
		}
		return conn.Send(reply)
	}, nil
}

func putFile(conn *wire.Conn, path string, mode fs.FileMode) (rest, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	} else if err == nil {
		mode = cmp.Or(mode, info.Mode())
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// Not renameio, whose draft has a longer name than the file: this one may be as long as a name can be.
	draft, err := os.CreateTemp(filepath.Dir(path), ".upload-")
	if err != nil {
		return nil, err
	}
	return func() error {
		content := &patientWriter{w: draft}
		err := conn.ReceiveAll(content)
		if err = errors.Join(err, content.err, draft.Chmod(cmp.Or(mode.Perm(), 0o644)), draft.Close()); err == nil {
			err = os.Rename(draft.Name(), path)
		}
		var reply wire.Reply
		if err != nil {
			reply.Error = errors.Join(err, os.Remove(draft.Name())).Error()
		}
		return conn.Send(reply)
	}, nil
}

var fileTypes = map[fs.FileMode]string{0: "file", fs.ModeDir: "folder", fs.ModeSymlink: "link"}

func listFolder(conn *wire.Conn, path string) (rest, error) {
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	if len(entries) > sandbox.MaxListed {
		return nil, fmt.Errorf("%s has more than %d entries", path, sandbox.MaxListed)
	}
	files := []sandbox.File{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // Otherwise it has just gone.
			files = append(files, sandbox.File{
				Name: entry.Name(), Type: cmp.Or(fileTypes[entry.Type()], "other"), Size: info.Size(),
				Mode: fmt.Sprintf("%03o", info.Mode().Perm()), ModifiedAt: info.ModTime().UTC(),
			})
		}
	}
	list, err := json.Marshal(files)
	if err != nil {
		return nil, err
	}
	return func() error { return conn.SendAll(bytes.NewReader(list)) }, nil
}

func removePath(path string) error {
	if _, err := os.Lstat(path); err != nil {
		return err
	}
	return os.RemoveAll(path)
}

// makeParents is os.MkdirAll, with the new folders owned by the server's user.
func makeParents(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeParents(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chown(dir, sandbox.ServerUID, sandbox.ServerUID)
}

func readFile(conn *wire.Conn, path string) (rest, error) {
	file, err := openRegular(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return func() error { return errors.Join(conn.SendAll(file), file.Close()) }, nil
}

// pack makes the image in the guest, so that the host never unpacks a tenant's files.
func (a *agent) pack(conn *wire.Conn, dir string) (rest, error) {
	killAll()
	const image = diskDir + "/layer.erofs"
	// gVisor reads no compressed erofs, and maps only files that are not inlined.
	mkfs := sandbox.Process{Root: true, Dir: "/", Argv: []string{"mkfs.erofs", "--quiet", "-b4096", "-x-1", "-Enoinline_data", image, dir}}
	c, err := a.children.start(mkfs, environment(mkfs))
	if err != nil {
		return nil, err
	}
	defer c.close()
	output := tail.New(1024)
	if c.relay(map[*os.File]io.Writer{c.stdout: output, c.stderr: output}, nil); !c.exit.OK() {
		return nil, fmt.Errorf("mkfs.erofs %s: %s", c.exit, output)
	}
	defer func() { _ = os.Remove(image) }()
	return readFile(conn, image)
}
