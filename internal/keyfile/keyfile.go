// Package keyfile keeps a random key in a file that only its owner can read.
package keyfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Size is the length of a key, in bytes.
const Size = 32

// ErrDamaged says that a file holds something other than a key.
var ErrDamaged = errors.New("the file is damaged")

// Read returns the key at path.
func Read(path string) ([]byte, error) {
	key, err := os.ReadFile(path)
	if err == nil && len(key) != Size {
		return nil, fmt.Errorf("%s: %w", path, ErrDamaged)
	}
	return key, err
}

// ReadOrCreate returns the key at path, and makes one if there is none.
func ReadOrCreate(path string) ([]byte, error) {
	key, err := Read(path)
	if !errors.Is(err, os.ErrNotExist) {
		return key, err
	}
	if err := create(path); err != nil {
		return nil, err
	}
	return Read(path)
}

// create links a finished file into place, so that a crash leaves no partial key
// and two processes agree on one.
func create(path string) error {
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*") // Mode 0600.
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	key := make([]byte, Size)
	_, _ = rand.Read(key) // It never fails.
	_, err = draft.Write(key)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}
