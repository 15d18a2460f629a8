package tail

import (
	"io"
	"unicode/utf8"
)

// Characters passes on what is written to it, never cut inside a UTF-8 character.
type Characters struct {
	To   io.Writer
	held []byte
}

func (c *Characters) Write(p []byte) (int, error) {
	c.held = append(c.held, p...)
	whole := len(c.held)
	for start := whole - 1; start >= max(0, len(c.held)-utf8.UTFMax+1); start-- {
		if utf8.RuneStart(c.held[start]) {
			if !utf8.FullRune(c.held[start:]) {
				whole = start
			}
			break
		}
	}
	return len(p), c.pass(whole)
}

// Flush passes on the start of a character that never ended.
func (c *Characters) Flush() error { return c.pass(len(c.held)) }

func (c *Characters) pass(n int) error {
	if n == 0 {
		return nil
	}
	_, err := c.To.Write(c.held[:n])
	c.held = append(c.held[:0], c.held[n:]...)
	return err
}
