package tenants

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const (
	signingKeyFile  = "sign-in.key"
	signingKeyBytes = 32
)

func loadSigningKey(dataDir string) ([]byte, error) {
	path := filepath.Join(dataDir, signingKeyFile)
	key, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		if err = createSigningKey(path); err == nil {
			key, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("load the key that signs cookies: %w", err)
	}
	if len(key) != signingKeyBytes {
		return nil, fmt.Errorf("%s is damaged: delete it to get a new key, which signs everyone out", path)
	}
	return key, nil
}

// createSigningKey links a finished file into place, so that a crash leaves no
// partial key and two processes agree on one.
func createSigningKey(path string) error {
	draft, err := os.CreateTemp(filepath.Dir(path), signingKeyFile+".*") // Mode 0600.
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	key := make([]byte, signingKeyBytes)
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
