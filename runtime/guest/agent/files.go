package agent

import (
	"errors"
	"fmt"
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
	if c.relay(output, output); !c.exit.OK() {
		return nil, fmt.Errorf("mkfs.erofs %s: %s", c.exit, output)
	}
	defer func() { _ = os.Remove(image) }()
	return readFile(conn, image)
}
