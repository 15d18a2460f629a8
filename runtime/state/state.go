// Package state stores sleeping sandboxes and users' snapshots, compressed and encrypted.
//
// A state is user data. It keeps, as hard links, the images, the driver's programs and the baked
// snapshot's files that it needs, so it wakes whatever becomes of those, and it never wakes twice.
package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"filippo.io/age"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/fault"
	"bulkhead/internal/keylock"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/datafolder"
	"bulkhead/runtime/host"
	"bulkhead/runtime/node"
	"bulkhead/runtime/packed"
	"bulkhead/runtime/sandbox"
)

// A state is the folder sleeping/<hash of tenant>/<ID> of the data folder. This layout is a
// stored format.
const (
	archiveName = "state"
	systemName  = "system"
	programsDir = "programs"
	// keyName is beside the folder sleeping.
	keyName = "sleep.key"
)

func layerName(i int) string { return "layer" + strconv.Itoa(i) }

// About is what an archive says about its sandbox.
type About struct {
	Tenant string `json:"tenant"`
	ID     string `json:"id"`
	// Sandbox is the ID of one that sleeps. A snapshot has none, and neither has an older state.
	Sandbox     string `json:"sandbox,omitempty"`
	Driver      string `json:"driver"`
	Fingerprint string `json:"fingerprint"`
	// Class is that of the CPU. An older state has none.
	Class  string         `json:"class,omitempty"`
	Layers int            `json:"layers"`
	Limits sandbox.Limits `json:"limits"`
	Owner  string         `json:"owner"`
	// Exposed has the secrets to go on masking, by name.
	Exposed map[string]string `json:"exposed,omitempty"`
	Data    *datafolder.Lease `json:"data,omitempty"`
	Bare    bool              `json:"bare,omitempty"`
	Provenance
}

var idForm = regexp.MustCompile(`^[A-Z2-7]{26}$`)

func damaged(cause error) error {
	return fault.New(fault.Unavailable, "wake_failed", "The sandbox's sleeping state can't be read. The operator's log has the cause.").Because(cause)
}

// Store is the states of one data folder.
type Store struct {
	Trust Trust

	key *age.X25519Identity
	// parts is nil on one host.
	parts *bucket.Parts
	busy  keylock.Locks // by folder
}

// Open removes what a crash left of states that were in use or half written.
// With parts, the folder is a cache of the states in a cluster's bucket.
func Open(ctx context.Context, trust Trust, parts *bucket.Parts) (_ *Store, err error) {
	s := &Store{Trust: trust, parts: parts}
	if parts != nil {
		err = shareKey(ctx, filepath.Join(trust.StateDir, keyName), parts.Bucket)
	}
	if err == nil {
		s.key, err = loadKey(filepath.Join(trust.StateDir, keyName))
	}
	if err != nil {
		return nil, err
	}
	for _, dir := range stateDirs(trust.StateDir) {
		if _, missing := os.Stat(filepath.Join(dir, archiveName)); errors.Is(missing, fs.ErrNotExist) {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return s, err
}

func stateDirs(dataDir string) (dirs []string) {
	for _, tenant := range diskuse.Entries(filepath.Join(dataDir, "sleeping"), "") {
		dirs = append(dirs, diskuse.Entries(tenant, "")...)
	}
	return dirs
}

func (s *Store) tenantDir(tenant string) string {
	return filepath.Join(s.Trust.StateDir, "sleeping", host.Digest(tenant)[:24])
}

// dir is safe for any arguments: it hashes the one, and checks the other.
func (s *Store) dir(tenant, id string) (string, bool) {
	return filepath.Join(s.tenantDir(tenant), id), idForm.MatchString(id)
}

// Pinned is a folder of links to what a sandbox is made of.
type Pinned struct {
	Dir string
	// Spec and Programs name the images and the driver's programs in it.
	Spec     sandbox.Spec
	Programs string
}

// Pin makes a new such folder for the state of that ID, which the caller removes or gives to Write.
func (s *Store) Pin(tenant, id string, driver sandbox.Driver, spec sandbox.Spec) (Pinned, error) {
	dir, ok := s.dir(tenant, id)
	if !ok {
		return Pinned{}, fmt.Errorf("%.64q is not the ID of a state", id)
	}
	p := Pinned{dir, spec, filepath.Join(dir, programsDir)}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return p, err
	}
	p.Spec.System, p.Spec.Layers = filepath.Join(dir, systemName), nil
	err := errors.Join(driver.Pin(p.Programs), os.Link(spec.System, p.Spec.System))
	for i, layer := range spec.Layers {
		p.Spec.Layers = append(p.Spec.Layers, filepath.Join(dir, layerName(i)))
		err = errors.Join(err, os.Link(layer, p.Spec.Layers[i]))
	}
	if err != nil {
		return p, errors.Join(fmt.Errorf("keep the sandbox's images: %w", err), os.RemoveAll(dir))
	}
	return p, nil
}

// Write makes a state of a pinned folder and the snapshot in another, or else removes the former.
// It stops if hasRoom fails.
func (s *Store) Write(ctx context.Context, p Pinned, about About, snapshot string, hasRoom func(more int64) error) (state node.State, err error) {
	about.ID, about.Layers, about.Limits = filepath.Base(p.Dir), len(p.Spec.Layers), p.Spec.Limits
	if err = writeArchive(filepath.Join(p.Dir, archiveName), s.key, about, snapshot, hasRoom); err == nil {
		state, err = s.describeOne(p.Dir)
	}
	if err == nil && s.parts != nil {
		err = sandbox.Step(ctx, "sleep.upload", func() error { return s.Upload(ctx, &state) })
	}
	if err != nil {
		return state, errors.Join(err, os.RemoveAll(p.Dir))
	}
	return state, nil
}

// Opened is a state that nothing else can wake or delete.
type Opened struct {
	About
	Pinned
	archive *archive[About]
}

// With opens a state for the time of use.
func (s *Store) With(ctx context.Context, tenant, id string, use func(*Opened) error) error {
	dir, ok := s.dir(tenant, id)
	if !ok {
		return node.ErrNoState
	}
	unlock, err := s.busy.Lock(ctx, dir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := s.fetch(ctx, node.Ref{Tenant: tenant, ID: id}, dir); err != nil {
		return err
	}
	a, err := openArchive[About](filepath.Join(dir, archiveName), s.key)
	if errors.Is(err, fs.ErrNotExist) {
		return node.ErrNoState
	}
	if err != nil {
		return damaged(err)
	}
	defer a.close()
	if a.About.Tenant != tenant || a.About.ID != id {
		return damaged(errors.New("the archive is that of another sandbox"))
	}
	spec := sandbox.Spec{System: filepath.Join(dir, systemName), Limits: a.About.Limits, DataDrive: a.About.Data != nil}
	for i := range a.About.Layers {
		spec.Layers = append(spec.Layers, filepath.Join(dir, layerName(i)))
	}
	opened := &Opened{a.About, Pinned{dir, spec, filepath.Join(dir, programsDir)}, a}
	opened.Provenance = s.Trust.provenanceOf(a.About, dir)
	return use(opened)
}

// Unpack writes its snapshot to a folder.
func (o *Opened) Unpack(dir string) error {
	switch err := o.archive.unpack(dir); {
	case errors.Is(err, packed.ErrBase):
		return fault.New(fault.Unavailable, "wake_failed", "The snapshot that the sandbox's sleeping state builds on is missing or damaged. "+
			"The state is kept. Ask the operator to restore it from a backup, or end the sandbox and start another.").Because(fmt.Errorf("the state in %s: %w", o.Dir, err))
	case err != nil:
		return damaged(err)
	}
	return nil
}

// UseUp keeps it from waking again. Its Dir is then the caller's to remove.
func (o *Opened) UseUp() error { return os.Remove(filepath.Join(o.Dir, archiveName)) }

// Remove deletes a state, if it is there. It leaves a folder with no archive, which is that of
// a sandbox that is awake or on its way to sleep.
func (s *Store) Remove(tenant, id string) error {
	dir, ok := s.dir(tenant, id)
	if !ok {
		return nil
	}
	return s.removeDir(dir)
}

func (s *Store) removeDir(dir string) error {
	unlock, _ := s.busy.Lock(context.Background(), dir)
	defer unlock()
	if err := os.Remove(filepath.Join(dir, archiveName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.RemoveAll(dir)
}

// Forget removes all of a tenant's states.
func (s *Store) Forget(tenant string) error { return os.RemoveAll(s.tenantDir(tenant)) }

// All describes each state that can be read.
func (s *Store) All() []node.State { return s.describe(stateDirs(s.Trust.StateDir)...) }

// Find is All for one state.
func (s *Store) Find(tenant, id string) []node.State {
	if dir, ok := s.dir(tenant, id); ok {
		return s.describe(dir)
	}
	return nil
}

func (s *Store) describe(dirs ...string) (list []node.State) {
	for _, dir := range dirs {
		if state, err := s.describeOne(dir); err == nil {
			list = append(list, state)
		}
	}
	return list
}

func (s *Store) describeOne(dir string) (node.State, error) {
	a, err := openArchive[About](filepath.Join(dir, archiveName), s.key)
	if err != nil {
		return node.State{}, err
	}
	defer a.close()
	info, err := a.file.Stat()
	if err != nil {
		return node.State{}, err
	}
	about := a.About
	return node.State{
		Ref: node.Ref{Tenant: about.Tenant, ID: about.ID}, Sandbox: about.Sandbox, Bare: about.Bare, Limits: about.Limits, Exposed: about.Exposed, Bytes: info.Size(),
		Driver: about.Driver, Class: about.Class, Folder: about.Data.Folder(about.Owner),
	}, nil
}

// Bytes is what a tenant's states take, with their bases, but without the system image and the programs, which are Bulkhead's own.
func (s *Store) Bytes(tenant string, counter *diskuse.Counter) (bytes int64) {
	for _, dir := range diskuse.Entries(s.tenantDir(tenant), "") {
		for _, path := range diskuse.Entries(dir, "") {
			if name := filepath.Base(path); name != systemName && name != programsDir {
				bytes += counter.Add(path)
			}
		}
	}
	return bytes
}
