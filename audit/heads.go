package audit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"bulkhead/internal/journal"
)

// The names of what the trail keeps in the data folder.
const (
	// Folder holds the journal and the heads.
	Folder = "audit"
	// KeyFile holds the key of every chain.
	KeyFile   = "audit.key"
	headsFile = "heads.json"
)

// link is a place in a tenant's chain. The zero value is its start.
type link struct {
	Seq int64  `json:"seq"`
	MAC []byte `json:"mac"`
}

// chain is what the database can't be trusted to say about a tenant's records.
type chain struct {
	// Head is the newest record that was stored, and Floor the newest that has expired.
	Head  link `json:"head"`
	Floor link `json:"floor,omitzero"`
	// RetentionDays is here so that a change to the database can't expire records.
	RetentionDays int  `json:"retention_days,omitempty"`
	Deleted       bool `json:"deleted,omitempty"`
}

// heads is a stored format. A value is never changed once others can see it.
type heads struct {
	// Fed is how much of the journal the database has.
	Fed    position         `json:"fed"`
	Chains map[string]chain `json:"chains"`
}

func readHeads(dir string) (heads, error) {
	h := heads{Chains: map[string]chain{}}
	path := filepath.Join(dir, headsFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return h, nil
	}
	if err == nil {
		err = json.Unmarshal(content, &h)
	}
	if err != nil {
		return h, fmt.Errorf("read the audit chains' heads in %s: %w", path, err)
	}
	return h, nil
}

// change stores the heads as edit leaves them.
func (t *Trail) change(edit func(*heads)) error {
	t.storing.Lock()
	defer t.storing.Unlock()
	h := *t.stored.Load()
	h.Chains = maps.Clone(h.Chains)
	edit(&h)
	content, err := json.Marshal(h)
	if err == nil {
		err = cmp.Or(t.config.Disk.Write(filepath.Join(t.dir, headsFile), content), journal.SyncDir(t.dir))
	}
	if err != nil {
		return fmt.Errorf("store the audit chains' heads: %w", err)
	}
	t.stored.Store(&h)
	return nil
}

func (h *heads) edit(tenantID string, edit func(*chain)) {
	c := h.Chains[tenantID]
	edit(&c)
	h.Chains[tenantID] = c
}
