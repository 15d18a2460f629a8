// Package jsondoc writes and reads the JSON documents that are stored in columns.
package jsondoc

import (
	"bytes"
	"encoding/json"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// Decode reads a stored document. A NULL column leaves into as it is.
func Decode(data []byte, into any) error {
	if len(data) == 0 {
		return nil
	}
	return json.Unmarshal(data, into)
}

// Encode writes a document of Bulkhead's own types, which can't fail once
// they are validated.
func Encode(document any) []byte {
	var data bytes.Buffer
	// "<" and its like would take six bytes each.
	if err := jsonv2.MarshalWrite(&data, document, jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false)); err != nil {
		panic(fmt.Sprintf("encode %T: %v", document, err))
	}
	return data.Bytes()
}
