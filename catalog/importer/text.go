package importer

import (
	"bytes"
	"cmp"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// decodeText returns UTF-8 with plain line breaks.
func decodeText(data []byte) (string, error) {
	// Without a mark, UTF-16 shows by the zero in its first character, which is ASCII.
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}) || len(data) > 1 && data[1] == 0:
		data, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Bytes(data) // It replaces what is broken.
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}) || len(data) > 1 && data[0] == 0:
		data, _ = unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewDecoder().Bytes(data)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\uFEFF"))
	number := 0
	for line := range strings.Lines(text) {
		if number++; !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", unreadable("Line %d is not text in UTF-8 or UTF-16. Save the file in one of those.", number)
		}
	}
	return text, nil
}

// block is a stretch of the file, which starts after `above` lines.
type block struct {
	text  string
	above int
}

var fence = regexp.MustCompile("^\\s*(```+|~~~+)[^`]*$")

// fencedBlocks returns the code in Markdown. A fence that is never closed runs to the end.
func fencedBlocks(text string) (blocks []block) {
	var code strings.Builder
	number, open := 0, false
	for line := range strings.Lines(text + "\n```") {
		switch number++; {
		case !fence.MatchString(line):
			code.WriteString(line)
			continue
		case open:
			blocks[len(blocks)-1].text = code.String()
		default:
			blocks = append(blocks, block{above: number})
		}
		code.Reset()
		open = !open
	}
	if open {
		blocks = blocks[:len(blocks)-1] // That was the fence added here.
	}
	return blocks
}

func (c *collector) text(data []byte) error {
	text, err := decodeText(data)
	if err != nil {
		return err
	}
	blocks := fencedBlocks(text)
	whole := c.block(block{text: text}, len(blocks) == 0)
	// A description in YAML may hold a fence, and a README may happen to be YAML.
	if len(blocks) == 0 || c.entries > 0 {
		return whole
	}
	var first error
	for _, code := range blocks[:min(len(blocks), MaxServers)] {
		if err := c.block(code, true); err != nil {
			first, c.Skipped = cmp.Or(first, err), append(c.Skipped, err.Error())
		}
	}
	if c.entries == 0 {
		return first
	}
	return nil
}

var (
	comments   = regexp.MustCompile(`^(?s:\s|\x{A0}|//[^\n]*|/\*.*?\*/)*`)
	startsJSON = regexp.MustCompile(`^(?:[{\[]|,?\s*["“][^"”\n]*["”]\s*:)`)
	startsTOML = regexp.MustCompile(`(?m)^\[mcp_servers[.\]]`)
	startsYAML = regexp.MustCompile(`^(?:\s|#[^\n]*)*(?:---|(?:- +)?[\w.$-]+:(?:\s|$))`)
)

// block reads JSON, YAML or, if it may, commands.
func (c *collector) block(b block, commands bool) error {
	var documents []*node
	var err error
	switch {
	case startsTOML.MatchString(b.text):
		return unreadable("TOML is not read. Paste each server's command line instead.")
	case startsJSON.MatchString(b.text[len(comments.FindString(b.text)):]):
		documents, err = parseJSON(b)
	case startsYAML.MatchString(b.text):
		documents, err = parseYAML(b)
	case commands:
		return c.commands(b)
	}
	for _, document := range documents {
		c.document(document)
	}
	return err
}

// commands reads one on each line.
func (c *collector) commands(b block) error {
	lines, unclosed := splitCommands(b.text)
	if unclosed > 0 {
		return unreadable("The quote on line %d is never closed.", b.above+unclosed)
	}
	for _, words := range lines {
		if words[0] == "$" || words[0] == ">" { // A prompt.
			words = words[1:]
		}
		switch {
		case len(words) == 1 && webAddress.MatchString(words[0]):
			c.add("", func(b *builder) error { return b.remote(words[0], "") })
		case len(words) > 1 && programOf(words[0]) == "claude":
			name, translate := claudeCommand(words[1:])
			c.add(name, translate)
		case isCommand(words):
			c.add("", func(b *builder) error { return b.command(words) })
		}
	}
	return nil
}
