package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	"bulkhead/internal/fault"
	"bulkhead/servers/spec"
)

// PermitBuild is for servers.Config. Packages, commands and registries bring code of their
// own, so under a restriction a source takes only those of an approved entry that has it.
func (c *Catalog) PermitBuild(ctx context.Context, source spec.Source, build spec.Build) error {
	if restricted, err := c.Restricted(ctx); !restricted {
		return err
	}
	entries, err := read(c.db.WithContext(ctx).Table(approvedTable).Where("source_digest = ?", sourceDigest(source)), "summary")
	wanted, _ := json.Marshal(build) // Plain data.
	if err != nil || slices.ContainsFunc(entries, func(entry Entry) bool {
		approved, _ := json.Marshal(entry.Definition.Build)
		return bytes.Equal(approved, wanted)
	}) {
		return err
	}
	return fault.New(fault.Forbidden, "not_approved", "The operator allows only the system packages, commands and registries that a server has in the catalog. Ask for these to be approved.")
}
