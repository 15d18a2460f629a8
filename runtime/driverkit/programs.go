package driverkit

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/google/renameio/v2"

	"bulkhead/runtime/host"
)

// Programs are the files that a driver runs, which a user's snapshot must keep:
// another version may not restore it.
type Programs struct {
	// Dir holds Names.
	Dir   string
	Names []string
	// Elsewhere has the paths of any of Names that Dir doesn't hold.
	Elsewhere map[string]string

	copying sync.Mutex
}

// Path is where the program called name is.
func (p *Programs) Path(name string) string {
	return cmp.Or(p.Elsewhere[name], filepath.Join(p.Dir, name))
}

// Copy returns a folder of the site's that holds the programs. They are copied
// there once, since an upgrade may write over the originals.
func (p *Programs) Copy(site *Site) (string, error) {
	p.copying.Lock()
	defer p.copying.Unlock()
	dir := filepath.Join(site.DiskDir, "programs", host.Digest(p.Dir)[:16])
	for _, name := range p.Names {
		copied := filepath.Join(dir, name)
		if _, err := os.Stat(copied); err == nil {
			continue
		}
		program, err := os.ReadFile(p.Path(name))
		if err := errors.Join(err, makeFolderOf(copied)); err != nil {
			return "", err
		}
		if err := renameio.WriteFile(copied, program, 0o755, renameio.IgnoreUmask()); err != nil {
			return "", err
		}
	}
	return dir, nil
}

// Pin links the programs into dir, which is on the site's filesystem.
func (p *Programs) Pin(site *Site, dir string) error {
	copies, err := p.Copy(site)
	if err != nil {
		return err
	}
	for _, name := range p.Names {
		target := filepath.Join(dir, name)
		if err := errors.Join(makeFolderOf(target), os.Link(filepath.Join(copies, name), target)); err != nil {
			return err
		}
	}
	return nil
}

// makeFolderOf opens it to all, since a program may be run by a user with no rights.
func makeFolderOf(path string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Chmod(filepath.Dir(path), 0o755))
}
