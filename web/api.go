package web

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gofiber/fiber/v2"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
)

const defaultPage = 50

// sendList answers with one page of a list. next is "" after the last page.
func sendList[T any](c *fiber.Ctx, items []T, next string) error {
	page := struct {
		Items      []T     `json:"items"`
		NextCursor *string `json:"next_cursor"`
	}{Items: orEmpty(items)}
	if next != "" {
		page.NextCursor = &next
	}
	return c.JSON(page)
}

// orEmpty keeps a nil slice from being written as null.
func orEmpty[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

func pageSize(c *fiber.Ctx) (int, error) {
	limit, err := strconv.Atoi(c.Query("limit", strconv.Itoa(defaultPage)))
	if err != nil || limit < 1 || limit > catalog.MaxPage {
		return 0, fault.BadField("limit", "limit must be a whole number between 1 and %d.", catalog.MaxPage)
	}
	return limit, nil
}

func logOffset(c *fiber.Ctx) (int64, error) {
	offset, err := strconv.ParseInt(c.Query("offset", "0"), 10, 64)
	if err != nil {
		return 0, fault.BadField("offset", "offset must be a whole number, such as the next_offset of an earlier reply.")
	}
	return offset, nil
}

// decodeObject reads a JSON object into target. Unknown, repeated and wrongly
// cased fields are errors. wants says what each field must be.
func decodeObject(body []byte, target any, wants map[string]string) error {
	err := json.Unmarshal(body, target, json.RejectUnknownMembers(true))
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fault.New(fault.Malformed, "malformed_json", "The body is not valid JSON at byte %d: %v.", syntax.ByteOffset, syntax.Err)
	}
	if jsontext.Value(body).Kind() != '{' {
		return fault.New(fault.Malformed, "malformed_json", "The body must be a JSON object.")
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok || semantic.JSONPointer == "" {
		return err
	}
	path := slices.Collect(semantic.JSONPointer.Tokens())
	field := plaintext.Head(strings.Join(path, "."), 200)
	if errors.Is(err, json.ErrUnknownName) {
		return fault.BadField(field, "This request has no field %q.", field)
	}
	return fault.BadField(field, "%s must be %s.", path[0], wants[path[0]])
}

func (s *site) apiTenant(c *fiber.Ctx) error {
	tenant := visitOf(c).frame.Tenant
	return c.JSON(fiber.Map{
		"id": tenant.ID, "slug": tenant.Slug, "name": tenant.Name, "created_at": tenant.CreatedAt.UTC(),
		"driver": s.Driver, "driver_reason": s.DriverReason,
	})
}
