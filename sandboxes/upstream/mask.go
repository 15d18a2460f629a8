package upstream

import (
	"encoding/base64"
	"slices"

	"bulkhead/internal/rawjson"
	"bulkhead/internal/redact"
)

// distinctive is the length from which a secret is no word that a message could hold by chance.
const distinctive = 12

// identifying are the fields whose values a client acts on, or must give back exactly.
var identifying = []string{
	"name", "nextCursor", "protocolVersion", "required", "supportedVersions", "type", "$ref", "$schema",
	"method", "resultType", "requestState", "requestId", "progressToken", "taskId", "role", "level", "status", "mode", "cacheScope",
}

// MaskBody takes exposed secrets out of the params, the result or the error that a
// server wrote. A short password, such as "text", is left where it would be a part
// of the protocol's own names and numbers.
func MaskBody(body rawjson.Value, hidden *redact.Set) (_ rawjson.Value, changed bool) {
	if hidden == nil {
		return body, false
	}
	return rawjson.Rewrite(body, func(s rawjson.Scalar) string {
		ownData := len(s.Path) > 0 && s.Path[0] == "data" || slices.Contains(s.Path[:min(len(s.Path), 2)], "structuredContent")
		switch field := s.Field(); {
		case s.IsName || !ownData && (s.IsNumber || slices.Contains(identifying, field)):
			return hidden.Longer(s.Text, distinctive)
		case !ownData && (field == "blob" || field == "data"):
			if content, err := base64.StdEncoding.DecodeString(s.Text); err == nil {
				if masked := hidden.String(string(content)); masked != string(content) {
					return base64.StdEncoding.EncodeToString([]byte(masked))
				}
				return hidden.Longer(s.Text, distinctive)
			}
		}
		return hidden.String(s.Text)
	})
}
