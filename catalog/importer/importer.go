// Package importer reads the files in which MCP servers are described elsewhere, and
// makes drafts of them. It runs nothing, and touches neither disk nor network.
//
// It promises that a command is translated or explained, never passed through; that each field
// of an entry is honoured or named in a warning; that one bad entry loses no other; and that what
// it takes for a credential is in no definition, warning or error.
package importer

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bulkhead/catalog/bundle"
	"bulkhead/catalog/draft"
	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/tenants"
)

// The limits of what is imported.
const (
	// MaxBytes bounds a bundle, and MaxTextBytes any other file.
	MaxBytes     = bundle.MaxUploadBytes
	MaxTextBytes = 16 << 20
	MaxServers   = 1000

	maxDepth = 100
	// maxValues bounds what a whole file is parsed into: the values of its JSON, the words of
	// its commands, and twice the marks of its YAML. Each takes a few hundred bytes.
	maxValues = 500_000
	maxLines  = 500_000
	// maxEntryBytes bounds the text of one server's entry, which many patterns are run over.
	maxEntryBytes = 512 << 10
	// maxAllFields bounds the blanks of all of a file's servers, each of which becomes an input.
	maxAllFields = 5000
)

// Server is one that a file describes.
type Server struct {
	draft.Draft
	// Listed is its name in the file.
	Listed, Title, Description string
	// Local says that it uses a path or a port of the person's computer.
	Local bool
}

// Result is what a file comes to.
type Result struct {
	Servers []Server
	// Skipped says, for each entry that is not among the servers, why, and what to do.
	Skipped []string
}

// Warnings returns all that the person should read, each led by its server's name.
func (r Result) Warnings() []string {
	warnings := append([]string{}, r.Skipped...)
	for _, server := range r.Servers {
		for _, warning := range server.Warnings {
			warnings = append(warnings, server.Definition.Name+": "+warning)
		}
	}
	return warnings
}

// Parse reads a file of any format that it knows, or a zip archive of a project's folder. It fails
// only if the file as a whole can't be read, or describes no server. repository may be "", or the
// git URL of the project that the file describes.
func Parse(data []byte, repository string) (Result, error) {
	c := collector{names: map[string]bool{}, room: maxValues}
	if repository != "" {
		source, err := ParseRepository(repository)
		if err != nil {
			return Result{}, err
		}
		c.project = &project{source: source}
	}
	switch {
	case len(data) > MaxBytes || len(data) > MaxTextBytes && !bundle.IsArchive(data):
		return Result{}, fault.New(fault.TooLarge, "too_large", "A file to import may be at most %d MiB, or %d MiB if it is a bundle.", MaxTextBytes>>20, MaxBytes>>20)
	case bundle.IsArchive(data):
		if err := c.archive(data); err != nil {
			return Result{}, err
		}
	default:
		if err := c.text(data); err != nil {
			return Result{}, err
		}
	}
	switch {
	case c.entries == 0:
		return Result{}, unreadable("No MCP server is described here. Import a client's configuration, a server.json, a Compose file, one of Docker's catalog files, a bundle, a project's folder, or a command such as: npx -y some-package")
	case c.entries > MaxServers:
		c.Skipped = append(c.Skipped, fmt.Sprintf("Only the first %d of %d entries were read. Split the file.", MaxServers, c.entries))
	}
	return c.Result, nil
}

// archive reads a project's folder or a bundle.
func (c *collector) archive(data []byte) error {
	folder, description, err := openFolder(data)
	switch {
	case err != nil:
		return err
	case len(description) > MaxTextBytes:
		return unreadable("The file that describes the project may be at most %d MiB.", MaxTextBytes>>20)
	case folder != nil:
		c.project = cmp.Or(c.project, folder)
		return c.text(description)
	}
	opened, err := bundle.Open(data)
	if err != nil {
		return unreadable("The bundle %v.", err)
	}
	c.add(opened.Manifest.Name, func(b *builder) error { return b.bundle(opened.Manifest, data) })
	return nil
}

// ServerJSON reads one server.json, and no other format.
func ServerJSON(data []byte) (Server, error) {
	if !bytes.HasPrefix(data, []byte("{")) {
		return Server{}, unreadable("A server.json is an object.")
	}
	documents, err := parseJSON(block{text: string(data)}, new(maxValues))
	if err != nil {
		return Server{}, err
	}
	c := collector{names: map[string]bool{}}
	if c.addEntry(documents[0].str("name"), documents[0], func(b *builder) error { return b.serverJSON(documents[0]) }); len(c.Skipped) > 0 {
		return Server{}, cannot("%s", c.Skipped[0])
	}
	return c.Servers[0], nil
}

func unreadable(format string, args ...any) error {
	return fault.New(fault.Invalid, "unreadable_import", format, args...)
}

type collector struct {
	Result
	entries int
	names   map[string]bool
	// room is how many more values may be parsed, and fields how many blanks there are so far.
	room, fields int
	// project is nil unless the file came with its folder or its repository.
	project *project
	// refusal is why the last entry was left out.
	refusal error
}

// addEntry is add for an entry whose size has not been looked at.
func (c *collector) addEntry(listed string, entry *node, translate func(*builder) error) {
	c.add(listed, func(b *builder) error {
		if total, longest := entry.textBytes(); total > maxEntryBytes || longest > 2*maxValueBytes {
			return cannot("It may have at most %d KiB of text, and %d KiB in one value.", maxEntryBytes>>10, maxValueBytes>>10)
		}
		return translate(b)
	})
}

// add translates one entry. The error of translate is a sentence for the person.
func (c *collector) add(listed string, translate func(*builder) error) {
	if c.entries++; c.entries > MaxServers {
		return
	}
	b := newBuilder()
	b.project = c.project
	err := translate(b)
	if b.Listed = plaintext.Head(listed, 200); listed == "" {
		b.Listed = b.nameOfSource()
	}
	if err == nil {
		b.Definition.Name = c.freeName(b.Listed)
		err = b.finish()
	}
	if err == nil && c.fields+len(b.Fields) > maxAllFields {
		err = cannot("With it, the file would have more than %d secrets and placeholders. Split the file.", maxAllFields)
	}
	if c.refusal = err; err != nil {
		which := fmt.Sprintf("Entry %d", c.entries)
		if listed != "" {
			which = strconv.Quote(b.Listed)
		}
		c.Skipped = append(c.Skipped, which+" was left out. "+fault.From(err).Message)
		return
	}
	c.Servers, c.fields = append(c.Servers, b.Server), c.fields+len(b.Fields)
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// freeName returns a valid name that no earlier entry has.
func (c *collector) freeName(listed string) string {
	last := listed[strings.LastIndex(listed, "/")+1:]
	// The name of @acme/mcp or com.acme/mcp is in its first part.
	if first, _, scoped := strings.Cut(listed, "/"); scoped && slices.Contains([]string{"mcp", "server", "mcp-server", ""}, last) {
		last = first[strings.LastIndex(first, ".")+1:]
	}
	base := strings.Trim(notInName.ReplaceAllString(strings.ToLower(last), "-"), "-")
	if base == "" || base[0] < 'a' {
		base = "server-" + base
	}
	for n, suffix := 2, ""; ; n, suffix = n+1, "-"+strconv.Itoa(n) {
		name := strings.TrimRight(base[:min(len(base), tenants.MaxServerNameLength-len(suffix))], "-") + suffix
		if !c.names[name] {
			c.names[name] = true
			return name
		}
	}
}

// cannot is why an entry can't be hosted.
func cannot(format string, args ...any) error {
	return fault.New(fault.Invalid, "not_importable", format, args...)
}
