package agent

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

const imageDir = wire.ImageDir

// The names with which a layer deletes what is below it (OCI image spec, "Whiteouts").
const whiteoutPrefix, opaqueWhiteout = ".wh.", ".wh..wh..opq"

// enterImage makes imageDir the root, so that the image's links mean what they will mean.
func enterImage() error {
	unix.Umask(0)
	if err := os.MkdirAll(imageDir, 0o755); err != nil {
		return err
	}
	if err := unix.Chroot(imageDir); err != nil {
		return fmt.Errorf("enter the image: %w", err)
	}
	return unix.Chdir("/")
}

// unpack applies one layer to the root.
func unpack(layer io.Reader) error {
	// own holds what this layer made, which its whiteouts leave alone.
	own := map[string]bool{}
	archive := tar.NewReader(layer)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, layer) // The sender checks the digest at the very end.
			return err
		}
		if err != nil {
			return err
		}
		name := path.Clean("/" + header.Name)
		dir, base := path.Dir(name), path.Base(name)
		switch hidden, whiteout := strings.CutPrefix(base, whiteoutPrefix); {
		case name == "/":
		case base == opaqueWhiteout:
			err = removeLower(dir, own)
		case whiteout && (hidden == "" || hidden == "." || hidden == ".."):
			err = errors.New("it is a whiteout of nothing")
		case whiteout && own[path.Join(dir, hidden)]:
			err = removeLower(path.Join(dir, hidden), own)
		case whiteout:
			err = os.RemoveAll(path.Join(dir, hidden))
		default:
			for made := name; !own[made]; made = path.Dir(made) {
				own[made] = true
			}
			err = place(name, header, archive)
		}
		if err != nil {
			return fmt.Errorf("%.200s: %w", name, err)
		}
	}
}

// removeLower empties a folder of all that earlier layers put there.
func removeLower(dir string, own map[string]bool) error {
	entries, _ := os.ReadDir(dir) // It may not be there yet, or be a file.
	for _, entry := range entries {
		var err error
		if name := path.Join(dir, entry.Name()); !own[name] {
			err = os.RemoveAll(name)
		} else if entry.IsDir() {
			err = removeLower(name, own)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func place(name string, header *tar.Header, content io.Reader) error {
	if err := os.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	if old, err := os.Lstat(name); err == nil && (!old.IsDir() || header.Typeflag != tar.TypeDir) {
		if err := os.RemoveAll(name); err != nil {
			return err
		}
	}
	// The root is mounted nosuid and nodev, so those bits and devices are left out.
	mode := header.FileInfo().Mode() & (fs.ModePerm | fs.ModeSticky)
	var err error
	switch header.Typeflag {
	case tar.TypeLink:
		return os.Link(path.Clean("/"+header.Linkname), name)
	case tar.TypeSymlink:
		return errors.Join(os.Symlink(header.Linkname, name), os.Lchown(name, header.Uid, header.Gid))
	case tar.TypeDir:
		err = os.MkdirAll(name, mode)
	case tar.TypeReg, tar.TypeGNUSparse:
		var file *os.File
		if file, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode); err == nil {
			_, err = io.Copy(file, content)
			err = errors.Join(err, file.Close())
		}
	default:
		return nil
	}
	if err != nil {
		return err
	}
	// Python's compiled files are good only with their sources' times.
	return errors.Join(os.Chown(name, header.Uid, header.Gid), os.Chmod(name, mode), os.Chtimes(name, header.ModTime, header.ModTime))
}

// adapt finds the user that the image names. A server is never root: in place of root
// it gets the usual user, who may read all of the image and owns its working folder.
func adapt(named, workDir string) (*sandbox.User, error) {
	if err := os.MkdirAll(workDir, 0o755); err != nil {
		return nil, err
	}
	user, err := findUser(cmp.Or(named, "0"))
	if err != nil || user.UID != 0 {
		return &user, err
	}
	if workDir, err = filepath.EvalSymlinks(workDir); err != nil {
		return nil, err
	}
	return nil, filepath.WalkDir("/", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type()&fs.ModeSymlink != 0 {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if readable := info.Mode() | info.Mode()>>6&0o5; readable != info.Mode() {
			err = os.Chmod(name, readable)
		}
		if workDir != "/" && strings.HasPrefix(name+"/", workDir+"/") {
			err = errors.Join(err, os.Chown(name, sandbox.ServerUID, sandbox.ServerUID))
		}
		return err
	})
}

// findUser reads "user", "uid", "user:group" or "uid:gid".
func findUser(named string) (user sandbox.User, err error) {
	name, group, hasGroup := strings.Cut(named, ":")
	const id, mainGroup = 2, 3 // Fields of both files.
	find := func(file, wanted string) []string {
		table, _ := os.ReadFile(file) // An image may have none, and use numbers.
		for line := range strings.Lines(string(table)) {
			if fields := strings.Split(line, ":"); len(fields) > mainGroup && (fields[0] == wanted || fields[id] == wanted) {
				return fields
			}
		}
		if wanted == "root" {
			wanted = "0"
		}
		return []string{id: wanted, mainGroup: "0"}
	}
	account := find("/etc/passwd", name)
	gid := account[mainGroup]
	if hasGroup {
		gid = find("/etc/group", group)[id]
	}
	parsedUID, badUID := strconv.ParseUint(account[id], 10, 31)
	parsedGID, badGID := strconv.ParseUint(gid, 10, 31)
	if badUID != nil || badGID != nil {
		return user, fmt.Errorf("the image runs as %.100q, which its /etc/passwd and /etc/group don't have", named)
	}
	return sandbox.User{UID: uint32(parsedUID), GID: uint32(parsedGID)}, nil
}

// handOver gives an image's own user what was made for the usual one.
func handOver(user sandbox.User) error {
	var errs []error
	for _, dir := range []string{sandbox.ServerDir, sandbox.ServerHome, "/tmp", "/run/secrets"} {
		errs = append(errs, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, _ error) error {
			var stat unix.Stat_t
			if unix.Lstat(name, &stat) != nil || stat.Uid != sandbox.ServerUID {
				return nil
			}
			return os.Lchown(name, int(user.UID), int(user.GID))
		}))
	}
	return errors.Join(errs...)
}
