package api

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/servers/routes"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// readPolicyEdit returns an edit, and the version that it says it began at.
func readPolicyEdit(v *visit.Visit) (edit policy.Document, base int, err error) {
	body, err := v.BodyUpTo(policy.MaxDocumentBytes)
	if err != nil {
		return edit, 0, err
	}
	var request struct {
		policy.Document
		Base *int `json:"base_version"`
		// What GET gives can be sent back, and then began at its version.
		Version   *int           `json:"version"`
		Author    jsontext.Value `json:"author"`
		CreatedAt jsontext.Value `json:"created_at"`
		Warnings  jsontext.Value `json:"warnings"`
	}
	err = decodeObject(body, &request, map[string]string{
		"rules":            `a list of objects with the strings "name", "when" and "effect"`,
		"data_rules":       `a list of objects with the strings "name", "direction", "class" and "action"`,
		"rate_limits":      `a list of objects with the strings "name" and "per", and the whole numbers "calls" and "seconds"`,
		"approval_seconds": "a whole number", "self_approval": "true or false", "base_version": "a whole number", "version": "a whole number",
	})
	return request.Document, *cmp.Or(request.Base, request.Version, new(policy.AnyVersion)), err
}

// NotePolicy tells the audit trail which version a change made.
func NotePolicy(v *visit.Visit, saved policy.Version) {
	v.ChangeDetail = fmt.Sprintf("The policy is at version %d.", saved.Version)
}

// Policy serves a tenant's policy and its versions.
type Policy struct {
	policy *policy.Service
	routes *routes.Table
}

// NewPolicy takes its services from cfg.
func NewPolicy(cfg site.Config) Policy { return Policy{cfg.Policy, cfg.Servers.Routes} }

func (h Policy) getPolicy(v *visit.Visit) error {
	return v.JSON(h.policy.Current(v.TenantID()).Version)
}

func (h Policy) putPolicy(v *visit.Visit) error {
	edit, base, err := readPolicyEdit(v)
	if err != nil {
		return err
	}
	saved, err := h.policy.Save(v.Context(), v.TenantID(), edit, base, "key "+v.Key.Name)
	if err != nil {
		return err
	}
	NotePolicy(v, saved)
	return v.JSON(PolicyReply{saved, h.policy.Pinned(v.TenantID()).Warnings(saved.Document)})
}

// savedPolicy is embedded under a name that doesn't hide its own field Version.
type savedPolicy = policy.Version

// PolicyReply is a policy that was just saved, and the names in it that match nothing.
type PolicyReply struct {
	savedPolicy
	Warnings []string `json:"warnings,omitempty"`
}

func (h Policy) policyMatches(v *visit.Visit) error {
	tenantID := v.TenantID()
	return sendList(v, h.policy.Pinned(tenantID).Document(h.policy.Current(tenantID).Document), "")
}

func (h Policy) replayPolicy(v *visit.Visit) error {
	v.ChangesNothing = true
	edit, _, err := readPolicyEdit(v)
	if err != nil {
		return err
	}
	return v.Answer(h.policy.Replay(v.Context(), v.TenantID(), edit))
}

// PageOfPolicies returns the versions after the request's cursor, and the next cursor.
func (h Policy) PageOfPolicies(v *visit.Visit, limit int) (versions []policy.Version, next string, err error) {
	before, err := strconv.Atoi(v.Query("cursor", "0"))
	if err != nil {
		return nil, "", fault.BadField("cursor", "This cursor is not from a list of versions.")
	}
	versions, err = h.policy.Versions(v.Context(), v.TenantID(), before, limit+1)
	if len(versions) > limit {
		versions, next = versions[:limit], strconv.Itoa(versions[limit-1].Version)
	}
	return versions, next, err
}

// PolicyVersion returns the one that the route names.
func (h Policy) PolicyVersion(v *visit.Visit) (policy.Version, error) {
	number, err := strconv.Atoi(v.Params("version"))
	if err != nil {
		number = -1 // There is no such version.
	}
	return h.policy.Version(v.Context(), v.TenantID(), number)
}

func (h Policy) getPolicyVersion(v *visit.Visit) error {
	return v.Answer(h.PolicyVersion(v))
}

func (h Policy) policyTemplates(v *visit.Visit) error { return sendList(v, policy.Templates, "") }

func (h Policy) readOnlyTools(v *visit.Visit) error {
	var tools []policy.Tool
	for _, route := range h.routes.Routes(v.TenantID()) {
		for _, tool := range h.policy.Tools(route) {
			if tool.Claimed || tool.Confirmed {
				tools = append(tools, tool)
			}
		}
	}
	return sendList(v, tools, "")
}
