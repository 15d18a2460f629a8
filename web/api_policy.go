package web

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/policy"
)

// readPolicyEdit returns an edit, and the version that it says it began at.
func readPolicyEdit(v *visit) (edit policy.Document, base int, err error) {
	body, err := v.bodyUpTo(policy.MaxDocumentBytes)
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

func (v *visit) notePolicy(saved policy.Version) {
	v.changeDetail = fmt.Sprintf("The policy is at version %d.", saved.Version)
}

func (s *site) apiGetPolicy(c *fiber.Ctx) error {
	return c.JSON(s.Policy.Current(visitOf(c).tenantID()).Version)
}

func (s *site) apiPutPolicy(c *fiber.Ctx) error {
	v := visitOf(c)
	edit, base, err := readPolicyEdit(v)
	if err != nil {
		return err
	}
	saved, err := s.Policy.Save(v.Context(), v.tenantID(), edit, base, "key "+v.key.Name)
	if err != nil {
		return err
	}
	v.notePolicy(saved)
	return c.JSON(policyReply{saved, s.Policy.Pinned(v.tenantID()).Warnings(saved.Document)})
}

// savedPolicy is embedded under a name that doesn't hide its own field Version.
type savedPolicy = policy.Version

// policyReply is a policy that was just saved, and the names in it that match nothing.
type policyReply struct {
	savedPolicy
	Warnings []string `json:"warnings,omitempty"`
}

func (s *site) apiPolicyMatches(c *fiber.Ctx) error {
	tenantID := visitOf(c).tenantID()
	return sendList(c, s.Policy.Pinned(tenantID).Document(s.Policy.Current(tenantID).Document), "")
}

func (s *site) apiReplayPolicy(c *fiber.Ctx) error {
	v := visitOf(c)
	v.changesNothing = true
	edit, _, err := readPolicyEdit(v)
	if err != nil {
		return err
	}
	replay, err := s.Policy.Replay(v.Context(), v.tenantID(), edit)
	if err != nil {
		return err
	}
	return c.JSON(replay)
}

// pageOfPolicies returns the versions after the request's cursor, and the next cursor.
func (s *site) pageOfPolicies(c *fiber.Ctx, limit int) (versions []policy.Version, next string, err error) {
	v := visitOf(c)
	before, err := strconv.Atoi(c.Query("cursor", "0"))
	if err != nil {
		return nil, "", fault.BadField("cursor", "This cursor is not from a list of versions.")
	}
	versions, err = s.Policy.Versions(v.Context(), v.tenantID(), before, limit+1)
	if len(versions) > limit {
		versions, next = versions[:limit], strconv.Itoa(versions[limit-1].Version)
	}
	return versions, next, err
}

func (s *site) apiListPolicyVersions(c *fiber.Ctx) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	versions, next, err := s.pageOfPolicies(c, limit)
	if err != nil {
		return err
	}
	return sendList(c, versions, next)
}

func (s *site) policyVersion(c *fiber.Ctx) (policy.Version, error) {
	v := visitOf(c)
	number, err := strconv.Atoi(c.Params("version"))
	if err != nil {
		number = -1 // There is no such version.
	}
	return s.Policy.Version(v.Context(), v.tenantID(), number)
}

func (s *site) apiGetPolicyVersion(c *fiber.Ctx) error {
	version, err := s.policyVersion(c)
	if err != nil {
		return err
	}
	return c.JSON(version)
}

func (s *site) apiPolicyTemplates(c *fiber.Ctx) error { return sendList(c, policy.Templates, "") }

func (s *site) apiReadOnlyTools(c *fiber.Ctx) error {
	var tools []policy.Tool
	for _, route := range s.Catalog.Routes(visitOf(c).tenantID()) {
		for _, tool := range s.Policy.Tools(route) {
			if tool.Claimed || tool.Confirmed {
				tools = append(tools, tool)
			}
		}
	}
	return sendList(c, tools, "")
}
