package postgres

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// installRoot is where Debian and Ubuntu keep one folder per major version.
const installRoot = "/usr/lib/postgresql"

// missingServer is what an upgrade of the operating system can lead to, after which its own packages no longer have that version.
const missingServer = "the database in %s needs PostgreSQL %d, which is not installed. Nothing was changed. Run `apt-get install postgresql-%[2]d`. " +
	"If apt has no such package, first add PostgreSQL's own repository: `apt-get install postgresql-common && /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh`. " +
	"To move to a newer version afterwards, back up and restore into a new data folder"

// Binaries is one installed major version of the PostgreSQL server.
type Binaries struct {
	Dir   string
	Major int
}

// FindBinaries returns the newest PostgreSQL server that is installed.
func FindBinaries() (Binaries, error) { return newestUnder(installRoot) }

// BinariesFor returns the server that the cluster in dataDir needs, or the
// newest if the folder has no cluster yet.
func BinariesFor(dataDir string) (Binaries, error) {
	dir := filepath.Join(dataDir, clusterName)
	text, err := os.ReadFile(filepath.Join(dir, "PG_VERSION"))
	if errors.Is(err, os.ErrNotExist) {
		return FindBinaries()
	}
	if err != nil {
		return Binaries{}, err
	}
	major, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return Binaries{}, fmt.Errorf("%s/PG_VERSION holds no version number: restore the folder from a backup", dir)
	}
	found, ok := installed(installRoot, major)
	if !ok {
		return Binaries{}, fmt.Errorf(missingServer, dir, major)
	}
	return found, nil
}

func newestUnder(root string) (Binaries, error) {
	entries, _ := os.ReadDir(root) // A missing folder means that none is installed.
	var newest Binaries
	for _, entry := range entries {
		major, err := strconv.Atoi(entry.Name())
		if err != nil || major < newest.Major {
			continue
		}
		if found, ok := installed(root, major); ok {
			newest = found
		}
	}
	if newest.Major == 0 {
		return Binaries{}, fmt.Errorf("no PostgreSQL server is installed under %s: run `apt-get install postgresql`, or pass --database-url", root)
	}
	return newest, nil
}

// installed looks for the server itself: the client package makes the same folder.
func installed(root string, major int) (Binaries, bool) {
	dir := filepath.Join(root, strconv.Itoa(major), "bin")
	for _, name := range []string{"postgres", "initdb"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return Binaries{}, false
		}
	}
	return Binaries{Dir: dir, Major: major}, true
}

// serverUser is who the server runs as. PostgreSQL refuses to be root; anyone
// else runs it as themselves, which is a nil result.
func serverUser() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		return nil, fmt.Errorf("find the postgres user, which `apt-get install postgresql` creates: %w", err)
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}
