package secrets

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
)

const toolKeyName = "tool-signing"

// ToolKey returns the key that signs a tenant's accepted tools, which it makes at first use.
func (v *Vault) ToolKey(ctx context.Context, tenantID string) (ed25519.PrivateKey, error) {
	seed, err := v.Kept(ctx, tenantID, toolKeyName)
	if err == nil && seed == nil {
		seed, err = v.makeToolKey(ctx, tenantID)
	}
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

// makeToolKey needs only a lock, since one front has a tenant at a time.
func (v *Vault) makeToolKey(ctx context.Context, tenantID string) ([]byte, error) {
	v.makingToolKey.Lock()
	defer v.makingToolKey.Unlock()
	if seed, err := v.Kept(ctx, tenantID, toolKeyName); seed != nil || err != nil {
		return seed, err
	}
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed) // It never fails.
	return seed, v.Keep(ctx, tenantID, toolKeyName, seed)
}
