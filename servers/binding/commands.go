package binding

import (
	"maps"
	"slices"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/spec"
)

// CheckForCommands refuses a secret that a sandbox of the API's can't use.
func (s *Secrets) CheckForCommands(tenantID, name string) error {
	switch secret, found := s.Find(tenantID, name); {
	case !found:
		return fault.BadField("secret", "There is no secret %.64q. Add it under Secrets, or with PUT /api/v1/secrets/{name}.", name)
	case secret.Expose:
		return fault.BadField("secret", "The secret %s is exposed, and a sandbox takes only brokered ones. Store it again with its hosts.", name)
	case secret.PerPerson:
		return fault.BadField("secret", "The secret %s is per person, and a sandbox that is made by API is nobody's.", name)
	}
	return nil
}

// ForCommands returns the variables and the rules of such a sandbox's secrets, whose names are by
// variable. It leaves out those that CheckForCommands refuses now.
func (s *Secrets) ForCommands(tenantID string, names map[string]string) (env map[string]string, credentials []sandbox.Credential) {
	var bindings []spec.Binding
	env = map[string]string{}
	for _, variable := range slices.Sorted(maps.Keys(names)) {
		if secret, _ := s.Find(tenantID, names[variable]); s.CheckForCommands(tenantID, names[variable]) == nil {
			bindings, env[variable] = append(bindings, spec.Binding{Secret: secret.Name, Env: variable}), secret.Placeholder
		}
	}
	s.addAWSKeys(tenantID, env, bindings)
	return env, s.Rules(tenantID, spec.Access{}, bindings).Credentials
}

// Authority is the certificate, in PEM, that a tenant's brokered hosts are seen with.
func (s *Secrets) Authority(tenantID string) string { return s.Vault.AuthorityPEM(tenantID) }
