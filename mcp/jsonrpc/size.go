package jsonrpc

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/rawjson"
)

// A message's bytes are not all that it costs. The gateway takes the protocol's own
// objects and lists apart, at tens of bytes for each entry, and remembers the names of
// each open object to find one that is repeated.

const (
	// maxEntries bounds one of the protocol's objects or lists.
	maxEntries = 100_000
	// maxParams bounds the members of a client's params, which are kept apart while its call lasts.
	maxParams = 256
	// maxOpenNames bounds the names of any object and of those around it, together.
	maxOpenNames = 250_000
	// protocolDepth is how deep the gateway looks: a message, its body, a list, an entry, a resource.
	protocolDepth = 5
	// Large is the size from which a message is not copied, and is checked only in its turn.
	Large = 64 << 10
)

// opaque are the members of a body that hold a tool's own data, which is passed on whole.
var opaque = []string{"arguments", "structuredContent", "data"}

// checkSize refuses a message that has too many entries in one place. It leaves any
// other fault to the parser.
func checkSize(data []byte) error {
	if len(data) < 2*maxEntries {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), rawjson.Lenient)
	top, inOpaque, openNames := 0, false, 0
	if decoder.PeekKind() == '[' {
		top = 1 // A batch.
	}
	for {
		depth := decoder.StackDepth()
		within, read := decoder.StackIndex(depth)
		token, err := decoder.ReadToken()
		switch kind := token.Kind(); {
		case err != nil:
			return nil
		case kind == '}':
			openNames -= int(read / 2)
			continue
		case kind == ']':
			continue
		case within == '{' && read%2 == 0:
			if openNames++; depth-top <= 2 {
				inOpaque = depth-top == 2 && slices.Contains(opaque, token.String())
			}
		}
		if within == '{' {
			read /= 2
		}
		switch {
		case openNames > maxOpenNames:
			return fmt.Errorf("an object, with those around it, may have at most %d names", maxOpenNames)
		case int(read) >= maxEntries && depth > top && depth-top <= protocolDepth && (!inOpaque || depth-top <= 2):
			return fmt.Errorf("outside a tool's arguments and structured content, an object or a list may have at most %d entries", maxEntries)
		}
	}
}
