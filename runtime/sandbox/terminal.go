package sandbox

// TerminalSize is in characters.
type TerminalSize struct {
	Columns uint16 `json:"columns"`
	Rows    uint16 `json:"rows"`
}

// TerminalInput is keys that were typed, or else the terminal's new size.
type TerminalInput struct {
	Keys []byte
	Size TerminalSize
}
