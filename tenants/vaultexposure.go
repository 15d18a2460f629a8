package tenants

import "crypto/sha256"

// Exposes reports whether a secret is exposed, and has the value with the given digest.
func (v *Vault) Exposes(tenantID, name string, digest [sha256.Size]byte) bool {
	entry, err := v.find(tenantID, name)
	return err == nil && entry.Expose && sha256.Sum256([]byte(entry.value)) == digest
}
