package tenants

import (
	"context"
	"fmt"

	"bulkhead/internal/fault"
)

// A login is the connection of Bulkhead's own command line. Its tokens work at all of a tenant's
// addresses, which is safe because its code goes only to the person's own computer.

// LoginClientID is that client's, which needs no registration.
const LoginClientID = "bulkhead-cli"

// These stand in a login's Token.Server, where no address has such a name.
const (
	LoginCalls   = "/call"
	LoginManages = "/manage"
)

func loginClient() Client {
	return Client{ID: LoginClientID, Name: "The command line", RedirectURIs: []string{"http://127.0.0.1/login"}}
}

// IsLogin reports whether it is a token of the command line's.
func (g *Grant) IsLogin() bool {
	return g.Token != nil && g.Token.OAuth && (g.Token.Server == LoginCalls || g.Token.Server == LoginManages)
}

// CheckLoginManages says why a login may not do what an admin key does. It reads the person's
// role each time, so that the right ends with the role.
func (s *Store) CheckLoginManages(ctx context.Context, g *Grant) error {
	if g.Token.Server != LoginManages {
		return fault.New(fault.Forbidden, "admin_key_required", "This login can only call MCP servers. An admin can allow more in bulkhead login.")
	}
	person, err := member(s.db.WithContext(ctx), g.Tenant.ID, *g.Key.AccountID)
	if err != nil {
		return fmt.Errorf("look up a person's role: %w", err)
	}
	return person.Role.Require(RoleTenantAdmin)
}
