// Package owner gives files to the users that parts of Bulkhead run as.
package owner

import (
	"io/fs"
	"os"

	"bulkhead/internal/linux"
)

// Of returns the user and the group of a file.
func Of(info fs.FileInfo) (uid, gid int) {
	stat := linux.StatOf(info)
	return stat.UID, stat.GID
}

// GiveFolder gives a folder and all that is in it to a user, and follows no link. It does nothing
// if the folder is the user's already, who may since have linked other people's files into it.
func GiveFolder(dir string, uid, gid int) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if present, _ := Of(info); present == uid {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	err = fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		return root.Lchown(name, uid, gid)
	})
	if err != nil {
		return err
	}
	return root.Lchown(".", uid, gid) // Last, because its owner marks the work as done.
}
