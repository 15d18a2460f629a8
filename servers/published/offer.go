// Package published is the rows and rules of the servers that the operator builds once for many
// tenants: whom each is for, which version a tenant gets, and what tenants have asked for.
//
// A published server is an ordinary server of the publisher's tenant. Of it, other tenants get the
// layers, the list of packages, the settings and the accepted definitions. They never get its
// source, its build, its secrets, its logs or its snapshot.
package published

import (
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf8"

	"bulkhead/internal/fault"
	"bulkhead/internal/netrule"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/spec"
)

const (
	maxTextLength  = 1000
	maxSecretHosts = 32
	// MaxNamed is the most tenants that an audience or a stage may name.
	MaxNamed = 5000
)

// Offer is what the operator says of a published server, beside its definition.
type Offer struct {
	Description   string         `json:"description"`
	Audience      Audience       `json:"audience"`
	TenantSecrets []TenantSecret `json:"tenant_secrets"`
}

// TenantSecret explains one of the definition's secrets to the tenants that must supply it.
type TenantSecret struct {
	Secret      string `json:"secret"`
	Description string `json:"description,omitempty"`
	// Hosts are where the catalog's form brokers it to.
	Hosts []string `json:"hosts,omitempty"`
}

// Audience is every tenant, or those with some slugs. In JSON it is "all", or the list.
type Audience struct {
	All     bool
	Tenants []string
}

// MarshalJSON implements json.Marshaler.
func (a Audience) MarshalJSON() ([]byte, error) {
	if a.All {
		return []byte(`"all"`), nil
	}
	return json.Marshal(append([]string{}, a.Tenants...))
}

// UnmarshalJSON implements json.Unmarshaler.
func (a *Audience) UnmarshalJSON(data []byte) error {
	if *a = (Audience{All: string(data) == `"all"`}); a.All {
		return nil
	}
	return json.Unmarshal(data, &a.Tenants)
}

// Validate checks an offer and its definition.
func (o Offer) Validate(def spec.Definition) error {
	if err := def.Validate(); err != nil {
		return err
	}
	switch def.Source.Type {
	case spec.SourceRemote:
		return fault.BadField("source.type", "A remote server has nothing to build, so it can't be published. Add it to the catalog instead.")
	case spec.SourcePublished:
		return fault.BadField("source.type", "A published server can't be the source of another.")
	}
	if !o.Audience.All && o.Audience.Tenants == nil {
		return fault.BadField("audience", `Say whom it is for: audience must be "all", or a list of tenants' slugs.`)
	}
	for i, secret := range o.TenantSecrets {
		field := fmt.Sprintf("tenant_secrets.%d.", i)
		switch {
		case !slices.ContainsFunc(def.Secrets, func(b spec.Binding) bool { return b.Secret == secret.Secret }):
			return fault.BadField(field+"secret", "%.64q is not among the definition's secrets, which say where each one goes.", secret.Secret)
		case slices.ContainsFunc(o.TenantSecrets[:i], func(s TenantSecret) bool { return s.Secret == secret.Secret }):
			return fault.BadField(field+"secret", "The secret %s is described twice.", secret.Secret)
		case len(secret.Hosts) > maxSecretHosts || slices.ContainsFunc(secret.Hosts, func(host string) bool { _, ok := netrule.ParseTarget(host); return !ok }):
			return fault.BadField(field+"hosts", "hosts must be up to %d of host:port, such as api.example.com:443.", maxSecretHosts)
		}
		if err := checkText(field+"description", secret.Description); err != nil {
			return err
		}
	}
	return checkText("description", o.Description)
}

func checkText(field, text string) error {
	if !plaintext.IsText(text) || utf8.RuneCountInString(text) > maxTextLength {
		return fault.BadField(field, "%s must be text of at most %d characters.", field, maxTextLength)
	}
	return nil
}
