package bucket

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"strings"

	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// TenantPrefix starts the keys of all that is a tenant's.
func TenantPrefix(tenant string) string { return "tenants/" + url.PathEscape(tenant) + "/" }

// StateKey names a state.
func StateKey(ref node.Ref) string {
	return TenantPrefix(ref.Tenant) + "states/" + url.PathEscape(ref.ID)
}

// FolderKey names one version of a data folder.
func FolderKey(tenant, version string) string {
	return TenantPrefix(tenant) + "folders/" + url.PathEscape(version)
}

// SnapshotsOf starts the keys of a template's baked snapshots.
func SnapshotsOf(tenant string, t sandbox.Template) string {
	encoded, _ := json.Marshal(t) // Plain data.
	return fmt.Sprintf("%ssnapshots/%.12x/", TenantPrefix(tenant), sha256.Sum256(encoded))
}

// A state's object is a line with its sealed description in base64, and then its archive.

// Describe seals a state's description, which holds the secrets that its server was given.
func (b *Bucket) Describe(state node.State) []byte {
	encoded, _ := json.Marshal(state) // Plain data.
	return b.seal.Seal(StateKey(state.Ref), encoded)
}

// Described undoes Describe.
func (b *Bucket) Described(ref node.Ref, sealed []byte) (state node.State, _ error) {
	encoded, err := b.seal.Open(StateKey(ref), sealed)
	if err == nil {
		err = json.Unmarshal(encoded, &state)
	}
	return state, err
}

// PutState stores an archive, whose parts must be stored already.
func (b *Bucket) PutState(ctx context.Context, state node.State, archive io.Reader) error {
	return b.Put(ctx, StateKey(state.Ref), func(w io.Writer) error {
		_, err := io.Copy(w, io.MultiReader(strings.NewReader(base64.StdEncoding.EncodeToString(b.Describe(state))+"\n"), archive))
		return err
	})
}

// GetState calls read with a state's description and its archive.
func (b *Bucket) GetState(ctx context.Context, ref node.Ref, read func(node.State, io.Reader) error) error {
	return b.Get(ctx, StateKey(ref), func(r io.Reader) error {
		rest := bufio.NewReader(r)
		line, err := rest.ReadString('\n')
		if err != nil {
			return err
		}
		sealed, _ := base64.StdEncoding.DecodeString(line) // Anything else fails its seal.
		state, err := b.Described(ref, sealed)
		if err != nil {
			return err
		}
		return read(state, rest)
	})
}
