package api

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/fault"
	"bulkhead/mcp/signed"
	"bulkhead/sandboxes"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// SecretReply is a secret, and what uses it.
type SecretReply struct {
	secrets.Secret
	Servers   []string `json:"servers"`
	Sandboxes int      `json:"sandboxes"`
	// Connections counts the values that can be used of a secret that is connected, and ConnectURL is where that is done.
	Connections int    `json:"connections"`
	ConnectURL  string `json:"connect_url,omitempty"`
	// RedirectURI is what a provider must know of Bulkhead's client.
	RedirectURI string `json:"redirect_uri,omitempty"`
}

// Secrets serves secrets, and never their values.
type Secrets struct {
	live      *servers.Live
	sandboxes *sandboxes.Registry
	vault     *secrets.Vault
}

// NewSecrets takes its services from cfg.
func NewSecrets(cfg site.Config) Secrets { return Secrets{cfg.Servers.Live, cfg.Sandboxes, cfg.Vault} }

// DescribeSecrets adds to each secret what uses it.
func (h Secrets) DescribeSecrets(v *visit.Visit, all ...secrets.Secret) (described []SecretReply) {
	holding := h.sandboxes.Exposed(v.TenantID())
	for _, secret := range all {
		reply := SecretReply{Secret: secret, Servers: h.live.UsersOf(v.TenantID(), secret.Name), Sandboxes: holding[secret.Name]}
		if secret.IsConnected() {
			reply.Connections, reply.ConnectURL = h.vault.CountConnected(v.TenantID(), secret.Name), v.Origin()+secrets.ConnectPath(v.Frame.Tenant.Slug, secret.Name)
		}
		if secret.OAuth.IsConsent() {
			reply.RedirectURI = secrets.SiteOf(v.Origin(), v.Frame.Tenant.Slug, secret.Name).RedirectURI
		}
		described = append(described, reply)
	}
	return described
}

func (h Secrets) listSecrets(v *visit.Visit) error {
	return sendList(v, h.DescribeSecrets(v, h.vault.Secrets(v.TenantID())...), "")
}

func (h Secrets) getSecret(v *visit.Visit) error {
	secret, err := h.vault.Secret(v.TenantID(), v.Params("name"))
	if err != nil {
		return err
	}
	return h.sendSecret(v, secret)
}

// editable is a secret without what changes by being used.
func editable(secret secrets.Secret) secrets.Secret {
	secret.LastUsedAt = nil
	return secret
}

func (h Secrets) sendSecret(v *visit.Visit, secret secrets.Secret) error {
	v.Set("ETag", entityTag(editable(secret)))
	return v.JSON(h.DescribeSecrets(v, secret)[0])
}

// keepOmitted gives spec what the stored secret has for each field that a PUT left out,
// unless the PUT makes it a secret of a kind that has no such field.
func keepOmitted(spec *secrets.Spec, stored secrets.Secret, has func(string) bool) {
	newKind := spec.OAuth != nil || spec.AWS != nil || spec.Exchange != nil
	if !has("expose") {
		spec.Expose = stored.Expose && len(spec.Hosts) == 0 && !newKind
	}
	if !has("hosts") && !spec.Expose {
		spec.Hosts = stored.Hosts
	}
	// A value with hosts and no grant is a whole brokered secret, and must not go to the old token URL.
	if !has("oauth") && !newKind && !spec.Expose && (!has("hosts") || stored.IsConnected() && spec.Value == "") {
		spec.OAuth = stored.OAuth
	}
	// An AWS key or an exchange's client secret is never meant for the hosts, so new hosts don't make it a plain secret.
	if !has("aws") && !newKind && !spec.Expose {
		spec.AWS = stored.AWS
	}
	if !has("exchange") && !newKind && !spec.Expose {
		spec.Exchange = stored.Exchange
	}
	// Only its own word makes a secret drop its users' values.
	if !has("per_person") {
		spec.PerPerson = stored.PerPerson
	}
	if !has("places") && !spec.Expose && spec.AWS == nil {
		spec.Places = stored.Places
	}
	if !has("shape") && !spec.Expose && spec.AWS == nil {
		spec.Shape = stored.Shape
	}
	if !has("help") {
		spec.Help = stored.Help
	}
	if !has("rotate_by") {
		spec.RotateBy = stored.RotateBy
	}
}

// secretBody reads JSON that holds a value. The parser's own errors would quote that.
func secretBody(v *visit.Visit) ([]byte, error) {
	body, err := v.BodyUpTo(visit.MediumBodyBytes)
	if err == nil && !jsontext.Value(body).IsValid() {
		err = fault.New(fault.Malformed, "malformed_json", "The body is not valid JSON. Check that the value's quotes, backslashes and line breaks are escaped.")
	}
	return body, err
}

func (h Secrets) putSecret(v *visit.Visit) error {
	body, err := secretBody(v)
	if err != nil {
		return err
	}
	var spec secrets.Spec
	err = decodeObject(body, &spec, map[string]string{
		"value": "a string", "hosts": "a list of host:port", "expose": "true or false", "per_person": "true or false", "help": "a string",
		"places": `a list such as ["json:api_key"]`, "shape": "a string",
		"oauth":     "an object with strings such as token_url and client_id, the list scopes and the object params",
		"aws":       "an object with strings such as role_arn and access_key_id",
		"exchange":  "an object with strings such as client_id and audience, and the list scopes",
		"rotate_by": `an RFC 3339 time, such as "2030-01-31T00:00:00Z"`,
	})
	if err != nil {
		return err
	}
	defer v.LockEdits()()
	var state any
	if stored, err := h.vault.Secret(v.TenantID(), v.Params("name")); err == nil {
		keepOmitted(&spec, stored, fieldsIn(body))
		state = editable(stored)
	}
	if err := checkUnchanged(v, state); err != nil {
		return err
	}
	secret, err := h.vault.Put(v.Context(), v.TenantID(), v.Params("name"), spec)
	if err != nil {
		return err
	}
	return h.sendSecret(v, secret)
}

// pageOfConnections has the name of its last user as its cursor.
func (h Secrets) pageOfConnections(v *visit.Visit, limit int) (page []ConnectionReply, next string, _ error) {
	after, ok := tenants.ParseUser(v.Query("cursor"))
	if _, err := h.vault.Connection(v.TenantID(), v.Params("name"), after); err != nil || !ok {
		return nil, "", cmp.Or[error](err, fault.BadField("cursor", "This cursor is not from a list of connections."))
	}
	all := h.vault.Holders(v.TenantID(), v.Params("name"))
	if !after.IsZero() {
		all = slices.DeleteFunc(all, func(c secrets.Connection) bool { return c.User.String() <= after.String() })
	}
	if len(all) > limit {
		all, next = all[:limit], all[limit-1].User.String()
	}
	for _, connection := range all {
		page = append(page, describeConnection(connection))
	}
	return page, next, nil
}

func (h Secrets) deleteSecret(v *visit.Visit) error {
	v.Status(http.StatusNoContent)
	return h.vault.Delete(v.Context(), v.TenantID(), v.Params("name"))
}

// SigningKey returns the public key of the visit's tenant's signatures over tools.
func SigningKey(v *visit.Visit, vault *secrets.Vault) (string, error) {
	key, err := vault.ToolKey(v.Context(), v.TenantID())
	if err != nil {
		return "", err
	}
	return signed.PublicKey(key), nil
}

func (h Secrets) getSigningKey(v *visit.Visit) error {
	key, err := SigningKey(v, h.vault)
	return v.Answer(map[string]string{"public_key": key}, err)
}
