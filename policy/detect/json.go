package detect

import (
	"regexp"
	"strings"

	"bulkhead/internal/rawjson"
)

// JSON is Text for every string, name and number of a valid JSON value, after
// unescaping. A value is also a credential if its field's name says so. All that is
// not taken out keeps its bytes.
func JSON(value rawjson.Value, classes []Class, judge Judge) (_ rawjson.Value, changed bool) {
	s := newSearch(classes, len(value), judge)
	return rawjson.Rewrite(value, func(scalar rawjson.Scalar) string {
		return s.text(scalar.Text, s.credentials && !scalar.IsName && namesSecret(scalar.Field(), scalar.Text))
	})
}

var (
	// A password can be anything. A "token" is often a word or a symbol, and a cursor is no secret.
	passwordFields = []string{"password", "passwd", "passphrase", "passwords"}
	secretFields   = []string{"secret", "token", "apikey", "accesskey", "secretkey", "privatekey", "signingkey", "authorization", "cookie", "credential", "credentials", "pwd"}
	cursorField    = regexp.MustCompile(`(?:page|paging|pagination|next|prev|previous|continuation|cursor|sync|progress|resume|idempotency)token$`)
	// placeholder matches what stands for a value, or for one that was taken out.
	placeholder = regexp.MustCompile(`^(?:\$[A-Z_][A-Z0-9_]*|\$?\{.*\}|<.*>|%[A-Z_]+%|\*+|\[(?:redacted|secret)[: ].*\])$`)
)

// shortestToken is the least that a value needs in any but a password's field.
const shortestToken = 8

func namesSecret(field, value string) bool {
	if len(field) < len("pwd") || value == "" {
		return false
	}
	name := strings.Map(func(r rune) rune {
		if r < 0x80 && isLetter(byte(r)) {
			return r | 0x20
		}
		return -1
	}, field[max(len(field)-32, 0):])
	endsIn := func(suffixes []string) bool {
		for _, suffix := range suffixes {
			if strings.HasSuffix(name, suffix) {
				return true
			}
		}
		return false
	}
	folder := name == "pwd" && value[0] == '/'
	return (endsIn(passwordFields) || len(value) >= shortestToken && endsIn(secretFields) && !folder && !cursorField.MatchString(name)) && !placeholder.MatchString(value)
}
