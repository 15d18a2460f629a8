package state

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"bulkhead/runtime/memdir"
)

// Older describes to the operator a state that an untrusted version made.
type Older struct {
	ID      string `json:"id"`
	Tenant  string `json:"tenant_id"`
	Owner   string `json:"-"`
	Driver  string `json:"driver"`
	Version string `json:"version"`
	// Allowed says that the operator has let it wake.
	Allowed  bool      `json:"allowed"`
	Bytes    int64     `json:"bytes"`
	StoredAt time.Time `json:"stored_at"`
}

// Untrusted lists the states that were made by a version below the lowest trusted one.
func (t Trust) Untrusted() (list []Older, err error) {
	for _, dir := range stateDirs(t.StateDir) {
		state, err := t.open(dir)
		if err != nil { // It is awake, or can never wake.
			continue
		}
		about, made := state.About, t.provenanceOf(state.About, dir)
		info, err := state.file.Stat()
		if state.close(); err != nil {
			return nil, err
		}
		lowest, err := t.Lowest(about.Driver)
		if err != nil {
			return nil, err
		}
		if compareVersions(made.Version, lowest) < 0 {
			list = append(list, Older{about.ID, about.Tenant, about.Owner, about.Driver, made.Version, made.mayRun(lowest), info.Size(), info.ModTime().UTC()})
		}
	}
	return list, nil
}

func (t Trust) open(dir string) (*archive[About], error) {
	key, err := loadKey(filepath.Join(t.StateDir, keyName))
	if err != nil {
		return nil, err
	}
	return openArchive[About](filepath.Join(dir, archiveName), key)
}

func (t Trust) find(id string) (*archive[About], string, error) {
	for _, dir := range stateDirs(t.StateDir) {
		if filepath.Base(dir) == id {
			state, err := t.open(dir)
			if os.IsNotExist(err) {
				break
			}
			return state, dir, err
		}
	}
	return nil, "", fmt.Errorf("there is no sleeping state %.40q: it may have woken, or been deleted", id)
}

// Allow lets a state wake in spite of its version, and returns its tenant.
func (t Trust) Allow(id string) (tenant string, err error) {
	state, dir, err := t.find(id)
	if err != nil {
		return "", err
	}
	defer state.close()
	lowest, err := t.Lowest(state.About.Driver)
	if err != nil {
		return "", err
	}
	return state.About.Tenant, renameio.WriteFile(filepath.Join(dir, allowedName), []byte(lowest), 0o600, renameio.WithTempDir(dir))
}

// Inspect calls read with a folder in memory that holds a state's snapshot, and with the
// folder of the programs that made it. It returns the state's tenant.
func (t Trust) Inspect(id string, read func(driver, snapshot, programs string) error) (tenant string, err error) {
	state, dir, err := t.find(id)
	if err != nil {
		return "", err
	}
	defer state.close()
	memory, err := memdir.New()
	if err != nil {
		return "", err
	}
	defer func() { _ = memory.Close() }()
	if err := state.unpack(memory.Path()); err != nil {
		return "", fmt.Errorf("unpack the state: %w", err)
	}
	return state.About.Tenant, read(state.About.Driver, memory.Path(), filepath.Join(dir, programsDir))
}
