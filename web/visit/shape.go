package visit

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
)

// A value of two bytes can take a hundred once it is parsed, so values are bounded as bytes
// are. These are above what any request with the most files or patterns allowed has.
const (
	maxJSONValues  = 200_000
	maxJSONEntries = 20_000
	maxJSONDepth   = 32
	// A form, or a query, may have a field for each bytesPerField of its limit.
	bytesPerField = 32
	maxFormFields = 10_000
	maxQueryBytes = 64 << 10
)

// checkShape refuses JSON that has too many values, and holds none of them to find out. It
// leaves any other fault to the parser.
func checkShape(body []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), rawjson.Lenient)
	for values := 0; ; {
		within, entries := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if err != nil || decoder.StackDepth() == 0 {
			return nil
		}
		if token.Kind() == ']' || token.Kind() == '}' || within == '{' && entries%2 == 0 {
			continue
		}
		if within == '{' {
			entries /= 2
		}
		if values++; values > maxJSONValues || entries >= maxJSONEntries || decoder.StackDepth() > maxJSONDepth {
			return fault.New(fault.TooLarge, "too_large", "A body may have at most %d values, %d in one list or object, and nest %d deep.", maxJSONValues, maxJSONEntries, maxJSONDepth)
		}
	}
}

// checkFields does the same for a form or a query of up to limit bytes.
func checkFields(encoded []byte, limit int) error {
	if most := min(limit/bytesPerField, maxFormFields); bytes.Count(encoded, []byte("&")) >= most {
		return fault.New(fault.TooLarge, "too_large", "This form or query may have at most %d fields.", most)
	}
	return nil
}
