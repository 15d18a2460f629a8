package module

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tetratelabs/wazero/experimental/sys"
)

func TestNoLinkLeadsOutOfAFolder(t *testing.T) {
	top := t.TempDir()
	dir, outside := filepath.Join(top, "data"), filepath.Join(top, "outside")
	for _, folder := range []string{filepath.Join(dir, "inside"), outside} {
		if err := errors.Join(os.MkdirAll(filepath.Join(folder, "empty"), 0o700), os.WriteFile(filepath.Join(folder, "file"), nil, 0o600), os.Symlink("file", filepath.Join(folder, "link"))); err != nil {
			t.Fatal(err)
		}
	}
	folder, err := Real(dir, true)
	if err != nil {
		t.Fatal(err)
	}
	open := func(name string, flag sys.Oflag) sys.Errno {
		file, errno := folder.OpenFile(name, flag, 0o600)
		if errno == 0 {
			return file.Close()
		}
		return errno
	}
	// The last is at the end of a chain that is longer than os.Root follows.
	links := [][2]string{{"inside", "in"}, {"../outside", "relative"}, {"../outside/new", "dangling"}, {"relative", "chain0"}}
	for i := range 20 {
		links = append(links, [2]string{fmt.Sprint("chain", i), fmt.Sprint("chain", i+1)})
	}
	for _, link := range links {
		if errno := folder.Symlink(link[0], link[1]); errno != 0 {
			t.Fatal(link, errno)
		}
	}
	if err := os.Symlink(outside, filepath.Join(dir, "absolute")); err != nil {
		t.Fatal(err)
	}
	if errno := open("dangling", sys.O_CREAT|sys.O_WRONLY); errno != sys.EPERM {
		t.Errorf("creating a file through a link gave %v", errno)
	}
	for _, through := range []string{"relative", "absolute", "chain20", "in"} {
		_, stat := folder.Stat(through + "/file")
		_, lstat := folder.Lstat(through + "/")
		_, readlink := folder.Readlink(through + "/link")
		for i, errno := range []sys.Errno{
			stat, lstat, readlink, open(through+"/file", sys.O_RDONLY), open(through+"/new", sys.O_CREAT|sys.O_WRONLY),
			folder.Mkdir(through+"/made", 0o700), folder.Rmdir(through + "/empty"), folder.Chmod(through+"/file", 0o600), folder.Utimens(through+"/file", 1, 1),
			folder.Link(through+"/file", "hard"), folder.Rename("hard", through+"/moved"), folder.Symlink("file", through+"/soft"), folder.Unlink(through + "/file"),
		} {
			if want := map[bool]sys.Errno{false: sys.EPERM}[through == "in"]; errno != want {
				t.Errorf("operation %d through %s gave %v, want %v", i, through, errno, want)
			}
		}
	}
	if _, err := Real(filepath.Join(outside, "file"), false); !errors.Is(err, ErrNotFolder) {
		t.Errorf("a file as a folder gave %v", err)
	}
}
