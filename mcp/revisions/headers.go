package revisions

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bulkhead/internal/rawjson"
)

// The HTTP headers. The last three mirror a stateless request's body.
const (
	HeaderSession  = "Mcp-Session-Id"
	HeaderRevision = "Mcp-Protocol-Version"
	HeaderMethod   = "Mcp-Method"
	HeaderName     = "Mcp-Name"
	headerParam    = "Mcp-Param-"
)

// NameField returns the parameter that HeaderName mirrors, or "" for none.
func NameField(method string) string {
	switch method {
	case "tools/call", "prompts/get":
		return "name"
	case "resources/read":
		return "uri"
	case "tasks/get", "tasks/update", "tasks/cancel":
		return "taskId"
	}
	return ""
}

const encodedPrefix, encodedSuffix = "=?base64?", "?="

func isPlain(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' && r != '\t' || r > '~' })
}

func cutEncoded(header string) (string, bool) {
	inner, prefixed := strings.CutPrefix(header, encodedPrefix)
	inner, suffixed := strings.CutSuffix(inner, encodedSuffix)
	return inner, prefixed && suffixed
}

// EncodeHeader makes any text safe as a mirrored header's value.
func EncodeHeader(text string) string {
	if _, ambiguous := cutEncoded(text); isPlain(text) && strings.TrimSpace(text) == text && !ambiguous {
		return text
	}
	return encodedPrefix + base64.StdEncoding.EncodeToString([]byte(text)) + encodedSuffix
}

// Mirrors reports whether a header's value stands for a value of the body.
func Mirrors(header string, value rawjson.Value) bool {
	text, valid := header, isPlain(header)
	if inner, encoded := cutEncoded(header); encoded {
		decoded, err := base64.StdEncoding.Strict().DecodeString(inner)
		text, valid = string(decoded), err == nil
	}
	want, mirrored := HeaderText(value)
	if number, err := strconv.ParseFloat(text, 64); err == nil && value.Kind() == '0' {
		text = strconv.FormatFloat(number, 'f', -1, 64)
	}
	return valid && mirrored && text == want
}

// HeaderText returns the text that mirrors a value, if it is of a kind that has one.
func HeaderText(value rawjson.Value) (text string, mirrored bool) {
	switch value.Kind() {
	case '"':
		return rawjson.Text(value), true
	case 't', 'f':
		return string(value), true
	case '0':
		number, err := strconv.ParseFloat(string(value), 64)
		return strconv.FormatFloat(number, 'f', -1, 64), err == nil
	}
	return "", false
}

// Param is a tool's argument that is mirrored in a header.
type Param struct {
	Header string
	// Path leads to it from the call's arguments.
	Path []string
}

// A schema is its server's, so the search in it is bounded.
const maxParams, maxParamDepth = 64, 8

var headerToken = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]{1,128}$")

// Params returns the arguments that a tool's definition marks with x-mcp-header.
func Params(tool rawjson.Value) (params []Param) {
	var search func(schema rawjson.Value, path []string)
	search = func(schema rawjson.Value, path []string) {
		for _, property := range rawjson.Parse(rawjson.Get(schema, "properties")) {
			path := append(slices.Clone(path), property.Name)
			if name := rawjson.Text(rawjson.Get(property.Value, "x-mcp-header")); headerToken.MatchString(name) && len(params) < maxParams {
				params = append(params, Param{headerParam + name, path})
			}
			if len(path) < maxParamDepth {
				search(property.Value, path)
			}
		}
	}
	search(rawjson.Get(tool, "inputSchema"), nil)
	return params
}
