package pins

import (
	"crypto/ed25519"

	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp/signed"
)

const maxSignatureBytes = 512 << 10

// SignedTools is a publisher's signature over a server's tools. It is over each as Meaning writes it,
// since some servers order a schema's sets anew at each start. It is a stored format.
type SignedTools struct {
	PublicKey string `json:"public_key"`
	Signature string `json:"signature"`
}

// SignTools is for a publisher.
func SignTools(key ed25519.PrivateKey, tools []rawjson.Value) (s SignedTools, err error) {
	meanings := make([]rawjson.Value, len(tools))
	for i, tool := range tools {
		meanings[i] = Meaning(KindTool, tool)
	}
	s.PublicKey = signed.PublicKey(key)
	s.Signature, err = signed.Sign(key, "", meanings)
	return s, err
}

// Vouched are the tools that a publisher signed. Nil, for a server with no signature, has every tool.
type Vouched signed.Tools

// Has reports whether a definition is among them.
func (v Vouched) Has(tool rawjson.Value) bool {
	return v == nil || signed.Tools(v).Has(Meaning(KindTool, tool))
}

// Verify returns nil for nil, and after an error no tools.
func (s *SignedTools) Verify() (Vouched, error) {
	if s == nil {
		return nil, nil
	}
	key, err := signed.ParseKey(s.PublicKey)
	if err != nil {
		return Vouched{}, fault.BadField("signed_tools.public_key", "signed_tools.public_key %v.", err)
	}
	if len(s.Signature) > maxSignatureBytes {
		return Vouched{}, fault.BadField("signed_tools.signature", "signed_tools.signature may be at most %d KiB.", maxSignatureBytes>>10)
	}
	tools, err := signed.Verify(key, s.Signature)
	if err != nil {
		return Vouched{}, fault.BadField("signed_tools.signature", "signed_tools.signature %v.", err)
	}
	return Vouched(tools), nil
}
