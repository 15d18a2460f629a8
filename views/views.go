// Package views renders the dashboard. Each page takes one typed value and
// reads nothing else. All text goes through templ's escaping, and no page has
// an inline script or style, so a server's words can never become markup.
package views

//go:generate go tool templ generate

import (
	"context"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

// Frame is what surrounds every page.
type Frame struct {
	Driver       string
	DriverReason string
	// Clustered is false on one host.
	Clustered bool
	// Account is the zero value when no one is signed in.
	Account tenants.Account
	Tenants []tenants.Membership
	// Tenant is the zero value on pages that belong to no tenant.
	Tenant tenants.Tenant
	// Role is the person's in Tenant.
	Role tenants.MemberRole
	// MayCreate says that the person may create a tenant.
	MayCreate bool
	// Unread counts the tenant's unread alerts.
	Unread int
	// Pending counts the tenant's calls that wait for approval.
	Pending int
	// Notice confirms what the person just did.
	Notice string
	// Refusal says why what the person just asked for, from this page, was not done.
	Refusal string
	// Address, if set, replaces the page's URL in the browser's history.
	Address string
	// Live, if set, is where the page can be had again, to keep it up to date.
	Live string
}

// Manages reports whether the person is an admin or an owner of the tenant.
func (f Frame) Manages() bool { return f.Role.AtLeast(tenants.RoleTenantAdmin) }

// onlyReads reports whether the person can change nothing in a section, whose pages
// then hide their buttons. The routes refuse either way.
func (f Frame) onlyReads(section string) bool {
	return f.Role != "" && !f.Manages() && section != "" && section != "Keys" && section != "Approvals" && section != "My connections"
}

type tabsKey struct{}

// WithTabs has pages leave out the tabs whose addresses mayOpen refuses.
func WithTabs(ctx context.Context, mayOpen func(href string) bool) context.Context {
	return context.WithValue(ctx, tabsKey{}, mayOpen)
}

func mayOpen(ctx context.Context, href string) bool {
	allowed, limited := ctx.Value(tabsKey{}).(func(string) bool)
	return !limited || allowed(href)
}

// Path is the address of one of the current tenant's pages.
func (f Frame) Path(rest string) string { return TenantPath(f.Tenant.Slug) + rest }

// ServerPath is the address of one of a server's pages.
func (f Frame) ServerPath(name, rest string) string { return f.Path("/servers/" + name + rest) }

// TenantPath is the root of a tenant's pages.
func TenantPath(slug string) string { return "/t/" + slug }

// Form is what was typed into a form, and why it was refused.
type Form struct {
	// Values are keyed by the inputs' names, which are the API's field paths.
	Values map[string]string
	Err    *fault.Error
}

// errorOf returns the message that belongs beside one input.
func (f Form) errorOf(name string) string {
	if f.Err != nil && f.Err.Field == name {
		return f.Err.Message
	}
	return ""
}

// strayError returns the message that belongs beside no input.
func (f Form) strayError() string {
	if f.Err == nil {
		return ""
	}
	if _, beside := f.Values[f.Err.Field]; beside {
		return ""
	}
	return f.Err.Message
}

// input describes one labelled control.
type input struct {
	Name, Label, Hint string
	// Type is an <input> type, "code" for one line in a fixed font, or "lines".
	Type        string
	Placeholder string
	Attrs       map[string]any
}

type option struct{ Value, Label string }

// Endpoint is the two addresses of one server.
type Endpoint struct {
	Server string
	// URL is the one more likely to work from where the person is.
	URL, OtherURL string
}
