package api

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/gateway"
	"bulkhead/gateway/preview"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// PreviewRequest asks for a signed URL.
type PreviewRequest struct {
	Port             int    `json:"port"`
	Path             string `json:"path"`
	ExpiresInSeconds *int   `json:"expires_in_seconds"`
}

// PreviewReply is a signed URL.
type PreviewReply struct {
	ID         string    `json:"id"`
	URL        string    `json:"url"`
	PrivateURL string    `json:"private_url"`
	ExpiresAt  time.Time `json:"expires_at"`
	// These two are for programs, which may not resolve a name under localhost. At any other domain they are the same as those above.
	ClientURL        string `json:"client_url"`
	PrivateClientURL string `json:"private_client_url"`
}

// Previews signs and revokes preview URLs.
type Previews struct {
	onDemand  *ondemand.Service
	previews  *preview.Signer
	routes    *routes.Table
	sandboxes *sandboxes.Registry
	tenants   *tenants.Store
}

// NewPreviews takes its services from cfg.
func NewPreviews(cfg site.Config) Previews {
	return Previews{cfg.OnDemand, cfg.Previews, cfg.Servers.Routes, cfg.Sandboxes, cfg.Tenants}
}

// SignPreview is for a sandbox of either kind.
func (h Previews) SignPreview(v *visit.Visit, sandboxID string, request PreviewRequest) (reply PreviewReply, err error) {
	to, lifetime := preview.Target{Sandbox: sandboxID, Port: uint16(request.Port)}, preview.DefaultLifetime
	if !h.onDemand.Has(v.TenantID(), sandboxID) {
		if _, err := gateway.Published(h.sandboxes, h.routes, v.TenantID(), v.Grant, sandboxID, to.Port); err != nil {
			return reply, err
		}
	}
	address, err := url.Parse(v.Subdomain(to.Label()) + cmp.Or(request.Path, "/"))
	switch seconds, most := request.ExpiresInSeconds, int(preview.MaxLifetime.Seconds()); {
	case request.Port < 1 || request.Port > 65535:
		return reply, fault.BadField("port", "port must be between 1 and 65535.")
	case err != nil || request.Path != "" && request.Path[0] != '/':
		return reply, fault.BadField("path", `path must start with "/", and be fit for a URL.`)
	case seconds != nil && (*seconds < 1 || *seconds > most):
		return reply, fault.BadField("expires_in_seconds", "expires_in_seconds must be between 1 and %d, which is a week.", most)
	case seconds != nil:
		lifetime = time.Duration(*seconds) * time.Second
	}
	// Rounding up keeps a link of one second from being born expired.
	reply.ExpiresAt = time.Now().Add(lifetime + time.Second).Truncate(time.Second).UTC()
	if v.Key.ID != "" && v.Key.Expired(reply.ExpiresAt) {
		reply.ExpiresAt = v.Key.ExpiresAt.Truncate(time.Second).UTC()
	}
	link := tenants.PreviewLink{SandboxID: sandboxID, Port: request.Port, ExpiresAt: reply.ExpiresAt, KeyID: &v.Key.ID, SignedBy: v.Key.Name}
	if v.Key.ID == "" {
		link.KeyID, link.AccountID, link.SignedBy = nil, &v.Person.Account.ID, v.Person.Account.Email
	}
	if reply.ID, err = h.tenants.AddLink(v.Context(), v.TenantID(), link); err != nil {
		return reply, err
	}
	v.ChangeDetail, reply.PrivateURL = "The signed URL is "+reply.ID+".", address.String()
	address.RawQuery = strings.TrimPrefix(address.RawQuery+"&"+preview.TokenParameter+"="+h.previews.Sign(reply.ID, to, reply.ExpiresAt), "&")
	reply.URL = address.String()
	reply.ClientURL, reply.PrivateClientURL = forPrograms(v, to, reply.URL), forPrograms(v, to, reply.PrivateURL)
	return reply, nil
}

func forPrograms(v *visit.Visit, to preview.Target, address string) string {
	if !preview.ServedByPath(v.Domain) {
		return address
	}
	return v.Origin() + preview.PathPrefix + to.Label() + strings.TrimPrefix(address, v.Subdomain(to.Label()))
}

func (h Previews) signPreview(v *visit.Visit) error {
	body, err := v.SmallBody()
	if err != nil {
		return err
	}
	var request PreviewRequest
	if err := decodeObject(body, &request, sandboxFields); err != nil {
		return err
	}
	return v.Answer(h.SignPreview(v, v.Params("id"), request))
}

// routeLinks are those of the route's sandbox that the caller may see: for an agent key, its own.
func routeLinks(v *visit.Visit) tenants.LinkFilter {
	filter := tenants.LinkFilter{Sandboxes: []string{v.Params("id")}, ID: v.Params("link")}
	if by := Caller(v); by.OwnOnly {
		filter.KeyID = by.KeyID
	}
	return filter
}

// requireSandbox admits a route whose sandbox, of either kind, is the tenant's and has not ended.
func (h Previews) requireSandbox(v *visit.Visit) error {
	tenantID, id := v.TenantID(), v.Params("id")
	if _, hosted := h.sandboxes.Find(tenantID, id); !hosted && !h.onDemand.Has(tenantID, id) {
		return fault.New(fault.NotFound, "sandbox_not_found", "There is no sandbox %.64q. It may have ended.", id)
	}
	return v.Next()
}

func (h Previews) listPreviews(v *visit.Visit) error {
	limit, err := pageSize(v)
	if err != nil {
		return err
	}
	links, err := h.tenants.Links(v.Context(), v.TenantID(), routeLinks(v), v.Query("cursor"), limit+1)
	if err != nil {
		return err
	}
	if len(links) > limit {
		return sendList(v, links[:limit], links[limit-1].ID)
	}
	return sendList(v, links, "")
}

// RevokePreviews revokes the route's link, or if it names none, all of its sandbox's.
func (h Previews) RevokePreviews(v *visit.Visit) error {
	v.Status(http.StatusNoContent)
	return h.tenants.RevokeLinks(v.Context(), v.TenantID(), routeLinks(v))
}

func (h Previews) listPorts(v *visit.Visit) error {
	machine, err := h.onDemand.Get(v.Context(), Caller(v), v.Params("id"))
	if err != nil {
		return err
	}
	var ports []fiber.Map
	for _, port := range h.onDemand.Ports(v.Context(), Caller(v), machine.ID) {
		ports = append(ports, fiber.Map{"port": port, "url": v.Subdomain(preview.Target{Sandbox: machine.ID, Port: port}.Label()) + "/"})
	}
	return sendList(v, ports, "")
}
