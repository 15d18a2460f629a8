package views

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/rawjson"
)

// maxIndentedDepth keeps indenting from multiplying the size of deeply nested JSON.
const maxIndentedDepth = 16

// indented lays JSON out, and changes none of its strings or numbers.
func indented(value rawjson.Value) string {
	decoder := jsontext.NewDecoder(strings.NewReader(string(value)), rawjson.Lenient)
	for _, err := decoder.ReadToken(); err == nil; _, err = decoder.ReadToken() {
		if decoder.StackDepth() > maxIndentedDepth {
			return string(value)
		}
	}
	value = value.Clone()
	_ = value.Format(rawjson.Lenient, jsontext.WithIndent("  "), jsontext.PreserveRawStrings(true)) // It leaves what it can't read as it is.
	return string(value)
}

// visible writes, as JSON's escapes, the characters that a person would not see or
// that would reorder what they do see.
func visible(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || unicode.IsPrint(r) && !unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
