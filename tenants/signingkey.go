package tenants

import (
	"errors"
	"fmt"
	"path/filepath"

	"bulkhead/internal/keyfile"
)

// SigningKeyFile is in the data folder.
const SigningKeyFile = "sign-in.key"

func loadSigningKey(dataDir string) ([]byte, error) {
	path := filepath.Join(dataDir, SigningKeyFile)
	key, err := keyfile.ReadOrCreate(path)
	if errors.Is(err, keyfile.ErrDamaged) {
		return nil, fmt.Errorf("%s is damaged: delete it to get a new key, which signs everyone out", path)
	}
	if err != nil {
		return nil, fmt.Errorf("load the key that signs cookies: %w", err)
	}
	return key, nil
}
