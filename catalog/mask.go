package catalog

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// identifying are the fields whose values a client must get back exactly. A short
// password may be a word that they hold by chance.
var identifying = []string{"jsonrpc", "method", "name", "nextCursor", "protocolVersion", "required", "supportedVersions", "type", "$ref", "$schema"}

// maskMessage takes exposed secrets out of a line that a server wrote, before any
// of it is logged or stored. Valid JSON stays valid.
func maskMessage(line []byte, mask func(string) string) []byte {
	masked := mask(string(line))
	if masked == string(line) {
		return line
	}
	var out bytes.Buffer
	in, encoder := jsontext.NewDecoder(bytes.NewReader(line)), jsontext.NewEncoder(&out)
	for field := ""; ; {
		token, err := in.ReadToken()
		if errors.Is(err, io.EOF) {
			return bytes.TrimSpace(out.Bytes())
		}
		if err == nil && token.Kind() == '"' {
			if within, read := in.StackIndex(in.StackDepth()); within == '{' && read%2 == 1 {
				field = token.String()
			} else if !slices.Contains(identifying, field) {
				token = jsontext.String(mask(token.String()))
			}
		}
		if err != nil || encoder.WriteToken(token) != nil {
			return []byte(masked)
		}
	}
}
