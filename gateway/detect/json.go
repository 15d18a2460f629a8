package detect

import (
	"bytes"
	"strconv"

	"bulkhead/internal/rawjson"
)

// JSON is Text for all that a valid JSON value says.
func JSON(value rawjson.Value, detectors []*Detector, judge Judge) (_ rawjson.Value, changed bool) {
	return Rewrite(value, func(text string) (string, bool) { return Text(text, detectors, judge) })
}

// Rewrite offers edit every string, name and number of a valid JSON value that is
// long enough to matter, after unescaping. All else keeps its bytes. An edited number
// becomes a string, and a name gains a serial number so that it stays unlike its neighbours.
func Rewrite(value rawjson.Value, edit func(string) (_ string, changed bool)) (_ rawjson.Value, changed bool) {
	var out rawjson.Value
	copied, names := 0, 0
	for start, end := 0, 0; start < len(value); start = end {
		var text string
		switch end = start + 1; {
		case value[start] == '"':
			if end = endOfString(value, start); end-start < shortest {
				continue
			}
			if token := value[start:end]; bytes.IndexByte(token, '\\') < 0 {
				text = string(token[1 : len(token)-1])
			} else {
				text = rawjson.Text(token)
			}
		case value[start] == '-' || isDigit(value[start]):
			for end < len(value) && (isAlnum(value[end]) || value[end] == '.' || value[end] == '+' || value[end] == '-') {
				end++
			}
			text = string(value[start:end])
		default:
			continue
		}
		text, redacted := edit(text)
		if !redacted {
			continue
		}
		if rest := bytes.TrimLeft(value[end:], " \t\r\n"); len(rest) > 0 && rest[0] == ':' {
			names++
			text += "#" + strconv.Itoa(names)
		}
		out, copied = append(append(out, value[copied:start]...), rawjson.Quote(text)...), end
	}
	if out == nil {
		return value, false
	}
	return append(out, value[copied:]...), true
}

// endOfString returns the index after the quote that closes the one at start.
func endOfString(value []byte, start int) int {
	for end := start + 1; ; {
		n := bytes.IndexByte(value[end:], '"')
		if n < 0 {
			return len(value)
		}
		end += n + 1
		escapes := 0
		for value[end-2-escapes] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			return end
		}
	}
}
