// Package blocklist finds the operator's blocked packages in a source and its lock.
package blocklist

import (
	"sync/atomic"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/servers/inventory"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
)

// Prefix starts each refusal, and so marks the builds to try again when a block is lifted.
const Prefix = "The operator has blocked "

// List is the blocked packages. Its zero value is empty, and safe for concurrent use.
type List struct {
	blocks atomic.Pointer[inventory.Blocks]
}

// Set replaces the blocked packages.
func (s *List) Set(blocks inventory.Blocks) { s.blocks.Store(&blocks) }

// Empty reports whether no package is blocked.
func (s *List) Empty() bool {
	blocks := s.blocks.Load()
	return blocks == nil || len(*blocks) == 0
}

// Find returns nil if a stored source and its lock hold nothing that is blocked.
func (s *List) Find(source, lock []byte) (*routes.Block, error) {
	blocks := s.blocks.Load()
	if blocks == nil || len(*blocks) == 0 {
		return nil, nil
	}
	components, err := inventory.Components(source, lock)
	for _, c := range components {
		block := blocks.Of(c.Key)
		if block == nil {
			continue
		}
		text := Prefix + inventory.Key{Name: c.Name, Version: block.Version}.Spec() + map[bool]string{true: ".", false: ", which this server depends on."}[c.Direct]
		if block.Reason != "" {
			text += " The reason given: " + block.Reason
		}
		return &routes.Block{Refusal: fault.New(fault.Forbidden, "package_blocked", "%s", text), Package: block.Name, Since: block.CreatedAt}, nil
	}
	return nil, err
}

// Refuse is for a source that has no lock yet.
func (s *List) Refuse(source spec.Source) error {
	source.Files, source.FilesBase64, source.BundleBase64, source.ModuleBase64 = nil, nil, "", ""
	found, err := s.Find(jsondoc.Encode(source), nil)
	if found != nil {
		return found.Refusal
	}
	return err
}
