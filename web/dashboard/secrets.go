package dashboard

import (
	"cmp"
	"net/url"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
	"bulkhead/secrets"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

// secretInputs are shown again after an error. The value never is.
var secretInputs = []string{
	"name", "kind", "hosts", "places", "shape", "rotate_by", "oauth.token_url", "oauth.client_id", "oauth.scopes", "oauth.params", "oauth.resource", "oauth.authorization_url", "consenter", "help",
	"aws.role_arn", "aws.access_key_id", "aws.region", "aws.external_id", "aws.session_policy", "aws.sts_endpoint",
	"exchange.client_id", "exchange.audience", "exchange.resource", "exchange.scopes", "exchange.token_url", "exchange.subject_token_type",
}

type secretPages struct {
	sandboxes  *sandboxes.Registry
	vault      *secrets.Vault
	secretsAPI api.Secrets
}

func (h secretPages) secretsPage(v *visit.Visit) error {
	var rows []views.SecretRow
	for _, secret := range h.secretsAPI.DescribeSecrets(v, h.vault.Secrets(v.TenantID())...) {
		rows = append(rows, views.SecretRow(secret))
	}
	return v.Render(views.Secrets(v.Page(), rows))
}

// secretPage adds a secret, or replaces the one that the query names.
func (h secretPages) secretPage(v *visit.Visit) error {
	form := views.SecretForm{Form: views.Form{Values: map[string]string{"kind": views.Brokered, "consenter": views.EachPerson}}}
	if name := v.Query("name"); secrets.CheckName("name", name) == nil {
		form.Values["name"] = name
	}
	if secret, err := h.vault.Secret(v.TenantID(), form.Values["name"]); err == nil {
		form.Replaces, form.Form = true, forms.Edit(secretValues(secret))
		form.Values["value"] = ""
	}
	return h.renderForm(v, form)
}

func (h secretPages) renderForm(v *visit.Visit, form views.SecretForm) error {
	name := form.Values["name"]
	form.Sandboxes, form.Connections = h.sandboxes.Exposed(v.TenantID())[name], h.vault.CountConnected(v.TenantID(), name)
	if form.RedirectURI = secrets.SiteOf(v.Origin(), v.Frame.Tenant.Slug, "NAME").RedirectURI; form.Replaces {
		form.RedirectURI = secrets.SiteOf(v.Origin(), v.Frame.Tenant.Slug, name).RedirectURI
	}
	return v.Render(views.EditSecret(v.Frame, form))
}

// connectionsPage is a person's own.
func (h secretPages) connectionsPage(v *visit.Visit) error {
	return v.Render(views.Connections(v.Page(), h.ownConnections(v)))
}

func (h secretPages) ownConnections(v *visit.Visit) (rows []views.Connection) {
	for _, connection := range h.vault.ConnectionsOf(v.TenantID(), tenants.User{PersonID: v.Person.Account.ID}) {
		described := h.secretsAPI.DescribeSecrets(v, connection.Secret)[0]
		rows = append(rows, views.Connection{Connection: connection, Servers: described.Servers, Path: secrets.ConnectPath(v.Frame.Tenant.Slug, described.Name)})
		if connection.Secret.OAuth.IsConsent() {
			v.LetFormsLeave()
		}
	}
	return rows
}

// secretValues has the time of the value's last change in place of the value.
func secretValues(secret secrets.Secret) map[string]string {
	grant, role, exchange := cmp.Or(secret.OAuth, &secrets.OAuth{}), cmp.Or(secret.AWS, &secrets.AWS{}), cmp.Or(secret.Exchange, &secrets.Exchange{})
	values := map[string]string{
		"name": secret.Name, "value": secret.UpdatedAt.Format(time.RFC3339Nano), "kind": views.KindOf(secret), "hosts": strings.Join(secret.Hosts, "\n"), "rotate_by": "",
		"oauth.token_url": grant.TokenURL, "oauth.client_id": grant.ClientID, "oauth.scopes": strings.Join(grant.Scopes, " "), "oauth.params": forms.FormatPairs(grant.Params),
		"oauth.resource": grant.Resource, "oauth.authorization_url": grant.AuthorizationURL, "consenter": views.EachPerson, "help": secret.Help,
		"places": strings.Join(secret.Places, "\n"), "shape": secret.Shape,
		"aws.role_arn": role.RoleARN, "aws.access_key_id": role.AccessKeyID, "aws.region": role.Region, "aws.external_id": role.ExternalID,
		"aws.session_policy": string(role.SessionPolicy), "aws.sts_endpoint": role.STSEndpoint,
		"exchange.client_id": exchange.ClientID, "exchange.audience": exchange.Audience, "exchange.resource": exchange.Resource,
		"exchange.scopes": strings.Join(exchange.Scopes, " "), "exchange.token_url": exchange.TokenURL, "exchange.subject_token_type": exchange.SubjectTokenType,
	}
	if grant.IsConsent() && !secret.PerPerson {
		values["consenter"] = views.WholeTenant
	}
	if secret.RotateBy != nil {
		values["rotate_by"] = secret.RotateBy.UTC().Format(time.DateOnly)
	}
	return values
}

func secretSpecOf(values url.Values) (spec secrets.Spec, err error) {
	text := func(name string) string { return strings.TrimSpace(values.Get(name)) }
	if text("rotate_by") != "" {
		day, err := time.Parse(time.DateOnly, text("rotate_by"))
		if err != nil {
			return spec, fault.BadField("rotate_by", "Enter a date, such as 2030-01-31.")
		}
		spec.RotateBy = &day
	}
	if text("kind") == views.Exposed {
		// Browsers send every line break as CRLF.
		spec.Value, spec.Expose = strings.ReplaceAll(values.Get("value"), "\r\n", "\n"), true
		return spec, nil
	}
	spec.Value, spec.Hosts = text("value"), forms.SplitRules(text("hosts"))
	if text("kind") != views.AWSRole {
		spec.Places, spec.Shape = strings.Fields(text("places")), text("shape")
	}
	switch text("kind") {
	case views.PerPerson:
		spec.Value, spec.PerPerson, spec.Help = "", true, text("help")
	case views.AWSRole:
		spec.AWS = &secrets.AWS{
			RoleARN: text("aws.role_arn"), AccessKeyID: text("aws.access_key_id"), Region: text("aws.region"), ExternalID: text("aws.external_id"),
			SessionPolicy: secrets.Policy(text("aws.session_policy")), STSEndpoint: text("aws.sts_endpoint"),
		}
	case views.Exchanged:
		spec.Exchange = &secrets.Exchange{
			ClientID: text("exchange.client_id"), Audience: text("exchange.audience"), Resource: text("exchange.resource"),
			Scopes: strings.Fields(text("exchange.scopes")), TokenURL: text("exchange.token_url"), SubjectTokenType: text("exchange.subject_token_type"),
		}
	}
	if text("kind") == views.OAuthGrant || text("kind") == views.Consented {
		spec.OAuth = &secrets.OAuth{TokenURL: text("oauth.token_url"), ClientID: text("oauth.client_id"), Scopes: strings.Fields(text("oauth.scopes"))}
		if spec.OAuth.Params, err = forms.ParsePairs("oauth.params", values.Get("oauth.params")); err != nil {
			return spec, err
		}
	}
	if text("kind") == views.Consented {
		spec.PerPerson, spec.OAuth.Resource, spec.OAuth.AuthorizationURL = text("consenter") != views.WholeTenant, text("oauth.resource"), text("oauth.authorization_url")
		if !spec.OAuth.IsConsent() {
			return spec, fault.BadField("oauth.resource", "Give a remote server's URL, or else the provider's authorization URL.")
		}
		if len(spec.OAuth.Scopes) == 0 {
			spec.OAuth.Scopes = nil // They are then discovered.
		}
	}
	return spec, nil
}

func (h secretPages) saveSecret(v *visit.Visit) error {
	values, err := v.ReadFormUpTo(visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	name, replaces := strings.TrimSpace(values.Get("name")), values.Has("replaces")
	defer v.LockEdits()()
	stored, absent := h.vault.Secret(v.TenantID(), name)
	switch {
	case absent == nil && !replaces:
		err = fault.BadField("name", "A secret with this name exists. Choose another name, or replace that one from the list.")
	case absent == nil:
		err = forms.Merge(values, secretValues(stored))
	case replaces:
		replaces, err = false, fault.New(fault.Conflict, "changed_meanwhile", "This secret was deleted after you opened the page, so nothing was saved. Save again to add it.")
	}
	var spec secrets.Spec
	if err == nil {
		spec, err = secretSpecOf(values)
	}
	if err == nil {
		if values.Get("rotate_by") == secretValues(stored)["rotate_by"] {
			spec.RotateBy = stored.RotateBy // The form has only its day.
		}
		// The form leaves out what only discovery fills in.
		if o, was := spec.OAuth, stored.OAuth; o.IsConsent() && was.IsConsent() && o.AuthorizationURL == was.AuthorizationURL && o.TokenURL == was.TokenURL {
			o.RegistrationURL, o.RevocationURL, o.MetadataDocument, o.Issuer = was.RegistrationURL, was.RevocationURL, was.MetadataDocument, was.Issuer
		}
		_, err = h.vault.Put(v.Context(), v.TenantID(), name, spec)
	}
	if err != nil {
		form := views.SecretForm{Form: forms.Typed(values, secretInputs...), Replaces: replaces}
		form.Values["value"] = ""
		v.Refuse(&form.Form, forms.BesideInput(err))
		return h.renderForm(v, form)
	}
	return v.Redirect(v.Frame.Path("/secrets?done=stored"))
}

func (h secretPages) deleteSecret(v *visit.Visit) error {
	if err := h.vault.Delete(v.Context(), v.TenantID(), v.Params("name")); err != nil {
		return err
	}
	return v.Redirect(v.Frame.Path("/secrets?done=forgotten"))
}
