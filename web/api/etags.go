package api

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/web/visit"
)

func entityTag(state any) string {
	text, _ := json.Marshal(state) // It is plain data.
	sum := sha256.Sum256(text)
	return `"` + base64.RawURLEncoding.EncodeToString(sum[:12]) + `"`
}

// sendTagged answers with a value that a later PUT can name in If-Match.
func sendTagged(v *visit.Visit, state any) error {
	v.Set("ETag", entityTag(state))
	return v.JSON(state)
}

// checkUnchanged applies If-Match and "If-None-Match: *" (RFC 9110, section 13.1). state
// is nil if there is none yet.
func checkUnchanged(v *visit.Visit, state any) error {
	if state != nil && strings.TrimSpace(v.Header.Get("If-None-Match")) == "*" {
		return fault.New(fault.Stale, "already_exists", "This exists already, so nothing was saved.")
	}
	wanted := strings.Join(v.Header.Values("If-Match"), ",")
	if wanted == "" {
		return nil
	}
	now := entityTag(state)
	for tag := range strings.SplitSeq(wanted, ",") {
		if tag = strings.TrimSpace(tag); state != nil && (tag == "*" || tag == now) {
			return nil
		}
	}
	return fault.New(fault.Stale, "changed_meanwhile", "This was changed after the ETag in If-Match was read, so nothing was saved. Read it again.")
}

// fieldsIn returns the names that a JSON object has, null ones included.
func fieldsIn(body []byte) (has func(name string) bool) {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(body, &fields) // It has been read once already.
	return func(name string) bool { return fields[name] != nil }
}
