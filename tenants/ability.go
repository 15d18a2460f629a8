package tenants

import (
	"fmt"
	"slices"

	"bulkhead/internal/fault"
)

// Ability is something that an agent key may do in the REST API, if it is listed in the
// key's scopes. An admin key has them all.
type Ability string

// SandboxCreate also covers a sandbox's lifetime, snapshots and forks, SandboxExec its
// files and processes, SandboxEgress allowing it more than the package registries, and
// SandboxSecrets giving it any of the tenant's brokered secrets. SubjectsManage covers
// storing the credentials of the key's subjects, and erasing them.
const (
	SandboxCreate  Ability = "sandbox:create"
	SandboxExec    Ability = "sandbox:exec"
	SandboxEgress  Ability = "sandbox:egress"
	SandboxPreview Ability = "sandbox:preview"
	SandboxSecrets Ability = "sandbox:secrets"
	SubjectsManage Ability = "subjects:manage"
)

// Abilities lists them.
var Abilities = []Ability{SandboxCreate, SandboxExec, SandboxEgress, SandboxPreview, SandboxSecrets, SubjectsManage}

func checkAbilities(scopes []Ability) error {
	for i, scope := range scopes {
		if !slices.Contains(Abilities, scope) {
			return fault.BadField(fmt.Sprint("scopes.", i), "%.64q is not a scope. They are %v.", scope, Abilities)
		}
	}
	return nil
}

// Has reports whether it has an ability. A token has none.
func (g *Grant) Has(ability Ability) bool {
	return g.Token == nil && (g.Key.Role == RoleAdmin || slices.Contains(g.Key.Scopes, ability))
}
