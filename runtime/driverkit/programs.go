package driverkit

import (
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

	copying sync.Mutex
}

// Pin links the programs into dir, which is on the site's filesystem. They are
// copied there once, since an upgrade may write over the originals.
func (p *Programs) Pin(site *Site, dir string) error {
	p.copying.Lock()
	defer p.copying.Unlock()
	for _, name := range p.Names {
		source, target := filepath.Join(site.DiskDir, "programs", host.Digest(p.Dir)[:16], name), filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(source), 0o755), os.MkdirAll(filepath.Dir(target), 0o755), os.Chmod(filepath.Dir(target), 0o755)); err != nil {
			return err
		}
		if _, err := os.Stat(source); err != nil {
			program, err := os.ReadFile(filepath.Join(p.Dir, name))
			if err == nil {
				err = renameio.WriteFile(source, program, 0o755, renameio.IgnoreUmask())
			}
			if err != nil {
				return err
			}
		}
		if err := os.Link(source, target); err != nil {
			return err
		}
	}
	return nil
}
