package rawjson

const (
	outlineLimit = 8 << 10
	// outlineString is the longest string that an outline keeps.
	outlineString = 1024
)

// Outline reduces an object of any size to its top level: nested values become
// empty, as do long strings. What is nested needn't be valid. It tells which
// request a reply answers when the reply itself can't be held.
type Outline struct {
	text              []byte
	depth             int
	inString, escaped bool
	// stringAt is where the open top-level string's content starts in text.
	stringAt int
	emptied  bool
}

// Value is the outline of what was added so far, in at most 8 KiB.
func (o *Outline) Value() Value { return o.text }

// Add takes the object's next bytes.
func (o *Outline) Add(piece []byte) {
	for _, b := range piece {
		keep := o.depth <= 1
		switch {
		case o.inString:
			closes := b == '"' && !o.escaped
			o.inString, o.escaped = !closes, b == '\\' && !o.escaped
			if keep && !closes && (o.emptied || len(o.text)-o.stringAt > outlineString) {
				o.text, o.emptied, keep = o.text[:o.stringAt], true, false
			}
		case b == '"':
			o.inString, o.emptied, o.stringAt = true, false, min(len(o.text)+1, outlineLimit)
		case b == '{' || b == '[':
			o.depth++
		case b == '}' || b == ']':
			o.depth--
			keep = o.depth <= 1
		}
		if keep && len(o.text) < outlineLimit {
			o.text = append(o.text, b)
		}
	}
}
