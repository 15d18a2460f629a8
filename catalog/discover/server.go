package discover

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"bulkhead/catalog"
	"bulkhead/catalog/importer"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/inventory"
	"bulkhead/servers/spec"
)

// Server is an entry in a client's file.
type Server struct {
	// Sighting is the part that may leave the computer in a report.
	inventory.Sighting
	File string `json:"file"`
	// Project is the folder that an entry of a person's own file is for, if it is for one.
	Project string `json:"project,omitempty"`
	// Shared says that the file is a project's.
	Shared bool `json:"shared,omitempty"`
	// Secrets names where the entry has credentials in clear.
	Secrets []string `json:"secrets,omitempty"`
	// Stays says why it can't be moved, and Caution why it is moved only when it is asked for by name.
	Stays   string `json:"stays,omitempty"`
	Caution string `json:"caution,omitempty"`
	// Import is what Bulkhead would make of it, unless it Stays.
	Import importer.Server `json:"-"`

	keys   []string
	entry  map[string]any
	inputs any
}

// ImportFile returns a file with only this entry, under a name. It holds the entry's credentials.
func (s Server) ImportFile(name string) []byte {
	data, _ := json.Marshal(map[string]any{"mcpServers": map[string]any{name: s.entry}, "inputs": s.inputs}) // TOML's nan gives none, which the importer refuses.
	return data
}

func (c Computer) describe(p place, f *file, keys []string) Server {
	last := len(keys) - 1
	s := Server{File: p.path, Shared: p.shared, keys: keys, entry: f.object(keys), inputs: f.object(keys[:last-1])["inputs"]}
	s.Client, s.Name, s.Runs = p.client, inventory.Tidy(keys[last]), inventory.RunsUnsandboxed
	if s.Disabled = s.entry["disabled"] == true || s.entry["enabled"] == false; keys[0] == "projects" {
		s.Project = keys[1]
	}
	switch result, err := catalog.Import(s.ImportFile(keys[last]), ""); {
	case err != nil:
		s.Stays = "It can't be read as a server."
	case len(result.Servers) == 0:
		_, s.Stays, _ = strings.Cut(result.Skipped[0], " was left out. ")
	default:
		s.Import = result.Servers[0]
	}
	s.classify(c.OS)
	s.findSecrets()
	switch {
	case s.Stays != "":
	case s.Disabled:
		s.Caution = "It is switched off."
	case s.Import.Local || s.entry["envFile"] != nil:
		s.Caution = "It uses files or services of this computer, which a sandbox can't reach."
	}
	return s
}

// words returns its command line, or nil if it has none.
func (s Server) words() (words []string) {
	command, args := s.entry["command"], s.entry["args"]
	if nested, ok := command.(map[string]any); ok { // Zed once nested these.
		command, args = nested["path"], nested["args"]
	}
	list, _ := args.([]any)
	for _, word := range append([]any{command}, list...) {
		if text, ok := word.(string); ok {
			words = append(words, text)
		}
	}
	return words
}

func (s Server) address() string {
	for _, key := range urlKeys {
		if text, ok := s.entry[key].(string); ok {
			return text
		}
	}
	return ""
}

func programOf(command string) string {
	return strings.TrimSuffix(strings.ToLower(command[strings.LastIndexAny(command, `/\`)+1:]), ".exe")
}

// classify says where it runs, and what it is. An argument or a URL's path is never part of that.
func (s *Server) classify(system string) {
	words, source := s.words(), s.Import.Definition.Source
	address := s.address()
	s.Package = inventory.KeyOf(source)
	switch {
	case len(words) > 2 && strings.HasPrefix(programOf(words[0]), "bulkhead") && words[1] == "connect":
		s.Runs, s.Stays, s.Package = inventory.RunsInBulkhead, "It is in Bulkhead already.", inventory.Key{}
	case len(words) == 0 && address != "":
		if u, err := url.Parse(address); err == nil && !isLoopback(u.Hostname()) {
			s.Runs, s.Package = inventory.RunsRemotely, inventory.KeyOf(spec.Source{Type: spec.SourceRemote, URL: address})
		}
	case source.Type == spec.SourceOCI || len(words) > 1 && slices.Contains([]string{"docker", "podman", "nerdctl"}, programOf(words[0])):
		s.Runs = inventory.RunsInContainer
	case s.Client == vsCode && s.entry["sandboxEnabled"] == true && system != "windows":
		s.Runs = inventory.RunsInClientSandbox
	}
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}

// NoticeBulkhead marks it as hosted if it has a URL of the Bulkhead at an address.
func (s *Server) NoticeBulkhead(address string) {
	own, err := url.Parse(address)
	if u, wrong := url.Parse(cmp.Or(s.address(), s.Import.Definition.Source.URL)); err == nil && wrong == nil && own.Host != "" && strings.HasSuffix("."+strings.ToLower(u.Host), "."+own.Host) && strings.HasPrefix(u.Path, "/mcp") {
		s.Runs, s.Stays, s.Caution, s.Package = inventory.RunsInBulkhead, "It is in Bulkhead already.", "", inventory.Key{}
	}
}

func (s *Server) findSecrets() {
	found := map[string]bool{}
	note := func(name, value string) {
		if importer.IsCredential(name, value) {
			if name == "" || importer.IsCredential("", name) {
				name = "a value"
			}
			found[plaintext.Head(name, 60)] = true
		}
	}
	var walk func(name string, value any)
	walk = func(name string, value any) {
		switch value := value.(type) {
		case string:
			note(name, value)
		case map[string]any:
			for key, inner := range value {
				if _, nested := inner.(map[string]any); key == "command" && nested || !slices.Contains(namesOnly, key) {
					walk(key, inner)
				}
			}
		}
	}
	walk("", s.entry)
	for _, field := range s.Import.Fields {
		if field.Found {
			found[field.Name] = true
		}
	}
	// Where the importer could read the command, it has told a credential from the likes of an image's digest.
	if words := s.words(); s.Import.Fields == nil {
		for i, word := range words {
			if name, value, paired := strings.Cut(word, "="); paired && !strings.Contains(name, "/") {
				note(name, value)
			} else if i > 0 && strings.HasPrefix(words[i-1], "-") && !strings.ContainsAny(words[i-1], "= ") && !strings.HasPrefix(word, "-") {
				note(words[i-1], word)
			} else if !strings.HasPrefix(word, "/") {
				note("", word)
			}
		}
	}
	s.Secrets = slices.Sorted(maps.Keys(found))
	s.ClearSecrets = len(s.Secrets)
}

// namesOnly are the fields that hold a program, or only the names of variables.
var namesOnly = []string{"command", "cwd", "bearer_token_env_var", "env_http_headers"}
