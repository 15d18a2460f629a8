package auth

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// Keys guards the routes that take an API key.
type Keys struct {
	issuer  *tenants.Issuer
	tenants *tenants.Store
}

// NewKeys takes its services from cfg.
func NewKeys(cfg site.Config) Keys { return Keys{cfg.Issuer, cfg.Tenants} }

func bearer(v *visit.Visit) string {
	scheme, token, _ := strings.Cut(v.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// Authenticate returns what the request's key or token grants.
func (h Keys) Authenticate(v *visit.Visit) (*tenants.Grant, error) {
	grant, err := h.issuer.Authenticate(v.Context(), bearer(v))
	if named := v.Header.Get(tenants.Header); err == nil && named != "" && named != grant.Tenant.Slug {
		return nil, fault.New(fault.Forbidden, "operator_key_required", "This key is of the tenant %s. Only an operator key can name another.", grant.Tenant.Slug)
	}
	return grant, err
}

// RequireOperatorKey admits a key of the installation that has the role.
func (h Keys) RequireOperatorKey(role tenants.KeyRole) visit.Handler {
	return func(v *visit.Visit) (err error) {
		if v.OperatorKey, err = h.tenants.AuthenticateOperator(v.Context(), bearer(v), role); err != nil {
			return err
		}
		return v.Next()
	}
}

// actAsAdmin admits an operator key to the tenant that the request names. It may read a suspended one, so that an export is whole.
func (h Keys) actAsAdmin(v *visit.Visit) (err error) {
	if v.OperatorKey.ID != "" { // It has passed the operator's routes, and none was its own.
		return fault.New(fault.NotFound, "not_found", "The operator's API has nothing at this address that takes this method.")
	}
	if v.OperatorKey, err = h.tenants.AuthenticateOperator(v.Context(), bearer(v), tenants.RoleOperator); err != nil {
		return err
	}
	if v.Header.Get(tenants.Header) == "" {
		return fault.New(fault.Forbidden, "tenant_required", "An operator key belongs to no tenant. Name one in the header %s, or with --tenant.", tenants.Header)
	}
	tenant, err := h.tenants.TenantBySlug(v.Context(), v.Header.Get(tenants.Header))
	if err != nil {
		return err
	}
	if tenant.SuspendedAt != nil && v.Method != http.MethodGet {
		return tenants.ErrSuspended
	}
	if err := v.Enter(tenant); err != nil {
		return err
	}
	v.Key = v.OperatorKey.AsAdminOf(tenant.ID)
	return v.Next()
}

// RequireAdminKey admits an admin key, an admin's login, or an operator key that names a tenant, and makes that tenant the visit's.
func (h Keys) RequireAdminKey(v *visit.Visit) error {
	if tenants.IsOperatorToken(bearer(v)) {
		return h.actAsAdmin(v)
	}
	grant, err := h.Authenticate(v)
	if err != nil {
		return err
	}
	switch {
	case grant.IsLogin():
		if err := h.tenants.CheckLoginManages(v.Context(), grant); err != nil {
			return err
		}
	case grant.Token != nil:
		return fault.New(fault.Forbidden, "admin_key_required", "This is a token, which can only call MCP servers. The REST API needs an admin key.")
	case grant.Key.Role != tenants.RoleAdmin:
		return fault.New(fault.Forbidden, "admin_key_required", "This is an agent key, which can only call MCP servers. The REST API needs an admin key.")
	}
	v.Frame.Tenant, v.Key = grant.Tenant, grant.Key
	return v.Next()
}

// RequireScope admits an admin key, or an agent key with any of the scopes. The
// request ends if the key does.
func (h Keys) RequireScope(scopes ...tenants.Ability) visit.Handler {
	return func(v *visit.Visit) error {
		grant, err := h.Authenticate(v)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(scopes, grant.Has) {
			return fault.New(fault.Forbidden, "scope_required", "This needs an admin key, or an agent key with the scope %s.", scopes[0])
		}
		ctx, cancel := context.WithCancelCause(v.Context())
		defer cancel(nil)
		go func() {
			grant.AwaitLoss(ctx, func(now *tenants.Grant) bool { return slices.ContainsFunc(scopes, now.Has) })
			cancel(fault.New(fault.Unauthenticated, "invalid_key", "This API key was revoked or rotated, has expired, or has lost the scope."))
		}()
		before := v.Request
		defer func() { v.Request = before }()
		v.Request, v.Frame.Tenant, v.Key, v.Grant = v.WithContext(ctx), grant.Tenant, grant.Key, grant
		return v.Next()
	}
}
