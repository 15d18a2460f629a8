package catalog

import (
	"fmt"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes/upstream"
)

const maxPreviews = 32

func (d Definition) validatePreviews() error {
	if len(d.Previews) > maxPreviews {
		return fault.BadField("previews", "A server may publish at most %d ports.", maxPreviews)
	}
	for i, port := range d.Previews {
		switch field := fmt.Sprint("previews.", i); {
		case d.Source.Type == SourceRemote:
			return fault.BadField("previews", "A remote server has no sandbox to preview.")
		case port < 1 || port > 65535:
			return fault.BadField(field, "A port is a number from 1 to 65535.")
		case port == d.Transport.Port:
			return fault.BadField(field, upstream.MCPPortRefusal, port)
		}
	}
	return nil
}
