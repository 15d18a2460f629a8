package inventory

import (
	"strings"

	"bulkhead/servers/scan"
)

// Resembling returns a few installed packages that a block which covers none may have been
// meant for: the same name in another version or ecosystem, or a name that is a slip away.
func (all Inventory) Resembling(k Key) (similar []Key) {
	const most = 5
	for _, p := range all.Packages {
		_, unscoped, _ := strings.Cut(p.Name, "/")
		if len(similar) < most && (scan.IsSlip(k.Name, p.Name) || k.Name == unscoped) {
			similar = append(similar, p.Key)
		}
	}
	return similar
}
