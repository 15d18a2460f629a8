package web

import (
	"cmp"
	"net/url"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
	"bulkhead/views"
)

// secretInputs are shown again after an error. The value never is.
var secretInputs = []string{"name", "kind", "hosts", "rotate_by", "oauth.token_url", "oauth.client_id", "oauth.scopes", "oauth.params"}

func (s *site) secretsPage(c *fiber.Ctx) error {
	v := visitOf(c)
	var rows []views.SecretRow
	for _, secret := range s.describeSecrets(v, s.Vault.Secrets(v.tenantID())...) {
		rows = append(rows, views.SecretRow(secret))
	}
	return render(c, views.Secrets(v.page(), rows))
}

// secretPage adds a secret, or replaces the one that the query names.
func (s *site) secretPage(c *fiber.Ctx) error {
	v := visitOf(c)
	form := views.SecretForm{Form: views.Form{Values: map[string]string{"kind": views.Brokered}}}
	if name := c.Query("name"); tenants.CheckSecretName("name", name) == nil {
		form.Values["name"] = name
	}
	if secret, err := s.Vault.Secret(v.tenantID(), form.Values["name"]); err == nil {
		form.Replaces, form.Form = true, editForm(secretValues(secret))
		form.Values["value"] = ""
	}
	form.Sandboxes = s.Sandboxes.Exposed(v.tenantID())[form.Values["name"]]
	return render(c, views.EditSecret(v.frame, form))
}

// secretValues has the time of the value's last change in place of the value.
func secretValues(secret tenants.Secret) map[string]string {
	grant := cmp.Or(secret.OAuth, &tenants.OAuth{})
	values := map[string]string{
		"name": secret.Name, "value": secret.UpdatedAt.Format(time.RFC3339Nano), "kind": views.KindOf(secret), "hosts": strings.Join(secret.Hosts, "\n"), "rotate_by": "",
		"oauth.token_url": grant.TokenURL, "oauth.client_id": grant.ClientID, "oauth.scopes": strings.Join(grant.Scopes, " "), "oauth.params": formatEnv(grant.Params),
	}
	if secret.RotateBy != nil {
		values["rotate_by"] = secret.RotateBy.UTC().Format(time.DateOnly)
	}
	return values
}

func secretSpecOf(values url.Values) (spec tenants.SecretSpec, err error) {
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
	spec.Value, spec.Hosts = text("value"), splitRules(text("hosts"))
	if text("kind") == views.OAuthGrant {
		spec.OAuth = &tenants.OAuth{TokenURL: text("oauth.token_url"), ClientID: text("oauth.client_id"), Scopes: strings.Fields(text("oauth.scopes"))}
		if spec.OAuth.Params, err = parseEnv(text("oauth.params")); err != nil {
			return spec, fault.BadField("oauth.params", "Write each parameter once, as name=value on a line of its own.")
		}
	}
	return spec, nil
}

func (s *site) saveSecret(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.formUpTo(mediumBodyBytes)
	if err != nil {
		return err
	}
	name, replaces := strings.TrimSpace(values.Get("name")), values.Has("replaces")
	defer s.edits.lock(v.tenantID())()
	stored, absent := s.Vault.Secret(v.tenantID(), name)
	switch {
	case absent == nil && !replaces:
		err = fault.BadField("name", "A secret with this name exists. Choose another name, or replace that one from the list.")
	case absent == nil:
		err = mergeEdits(values, secretValues(stored))
	case replaces:
		replaces, err = false, fault.New(fault.Conflict, "changed_meanwhile", "This secret was deleted after you opened the page, so nothing was saved. Save again to add it.")
	}
	var spec tenants.SecretSpec
	if err == nil {
		spec, err = secretSpecOf(values)
	}
	if err == nil {
		if values.Get("rotate_by") == secretValues(stored)["rotate_by"] {
			spec.RotateBy = stored.RotateBy // The form has only its day.
		}
		_, err = s.Vault.Put(v.Context(), v.tenantID(), name, spec)
	}
	if err != nil {
		form := views.SecretForm{Form: typed(values, secretInputs...), Replaces: replaces, Sandboxes: s.Sandboxes.Exposed(v.tenantID())[name]}
		form.Values["value"] = ""
		s.refuse(c, &form.Form, besideInput(err))
		return render(c, views.EditSecret(v.frame, form))
	}
	return redirect(c, v.frame.Path("/secrets?done=stored"))
}

func (s *site) deleteSecret(c *fiber.Ctx) error {
	v := visitOf(c)
	if err := s.Vault.Delete(v.Context(), v.tenantID(), c.Params("name")); err != nil {
		return err
	}
	return redirect(c, v.frame.Path("/secrets?done=forgotten"))
}
