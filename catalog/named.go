package catalog

import (
	"encoding/json"
	"path"
	"regexp"
	"strings"

	"bulkhead/catalog/importer"
	"bulkhead/servers/spec"
)

var (
	packageName = regexp.MustCompile(`^(@\w[\w.-]*/)?\w[\w.-]*(\[[\w,-]+\])?((@|==)[\w.+^~-]+)?$`)
	npmPage     = regexp.MustCompile(`^https://(?:www\.)?npmjs\.\w+/package/((?:@[\w.-]+/)?[\w.-]+)(?:/v/([\w.+-]+))?/?(?:[?#].*)?$`)
	pypiPage    = regexp.MustCompile(`^https://pypi\.\w+/project/([\w.-]+)(?:/([\w.+!-]+))?/?(?:[?#].*)?$`)
	// imageName has a tag or a digest, or is in a registry that holds nothing else.
	imageName = regexp.MustCompile(`^(?:[\w.-]+(?::\d+)?(?:/[\w.-]+)+(?::[\w.-]+|@sha256:\w+)|(?:ghcr\.io|docker\.io|quay\.io|mcp)(?:/[\w.-]+)+)$`)
	goProgram = regexp.MustCompile(`^[\w-]+(?:\.[\w-]+)+(?:/[\w.~-]+)+@[\w.+-]+$`)
	codeHost  = regexp.MustCompile(`^(?:https://)?(?:github\.com|gitlab\.com|codeberg\.org|bitbucket\.org)/[\w.-]+/[\w.-]+`)
)

var launchers = map[string]string{spec.SourceNPM: "npx -y ", spec.SourcePyPI: "uvx "}

// Named is what one word comes to that only names a server: a package, its page in a registry, an
// image or a repository. At most one of its fields is set.
type Named struct {
	// Entry is the catalog's for a package that was named without a version.
	Entry *Entry
	// File describes it for Import.
	File string
	// Unplaced is a name that could be in npm or in PyPI.
	Unplaced string
}

// Name reads such a word. registry, if it is npm or pypi, says where a package is whose name doesn't.
func (k Known) Name(text, registry string) Named {
	word := strings.Trim(text, " \t\r\n\"'`\ufeff\u00a0")
	if page := npmPage.FindStringSubmatch(word); page != nil {
		return k.inRegistry(spec.SourceNPM, strings.TrimSuffix(page[1]+"@"+page[2], "@"))
	}
	if page := pypiPage.FindStringSubmatch(word); page != nil {
		return k.inRegistry(spec.SourcePyPI, strings.TrimSuffix(page[1]+"=="+page[2], "=="))
	}
	switch {
	case strings.ContainsAny(word, " \t\n"):
	case packageName.MatchString(word):
		return k.ofPackage(word, registry)
	case imageName.MatchString(word):
		return Named{File: "docker run -i " + word}
	case goProgram.MatchString(word):
		return Named{File: "go run " + word}
	case codeHost.MatchString(word):
		return ofRepository("https://" + strings.TrimPrefix(word, "https://"))
	case strings.HasSuffix(strings.Split(word, "#")[0], ".git"):
		return ofRepository(word)
	}
	return Named{}
}

func (k Known) ofPackage(word, registry string) Named {
	name, _, _ := strings.Cut(word, "@")
	_, inNPM := k.find(spec.Source{Type: spec.SourceNPM, Package: name})
	_, inPyPI := k.find(spec.Source{Type: spec.SourcePyPI, Package: name})
	switch {
	case strings.HasPrefix(word, "@") || inNPM && !inPyPI:
		return k.inRegistry(spec.SourceNPM, word)
	case strings.ContainsAny(word, "=[") || inPyPI && !inNPM:
		return k.inRegistry(spec.SourcePyPI, word)
	case launchers[registry] != "":
		return k.inRegistry(registry, word)
	}
	return Named{Unplaced: word}
}

func (k Known) inRegistry(registry, word string) Named {
	if entry, found := k.find(spec.Source{Type: registry, Package: word}); found && !strings.ContainsAny(word[1:], "@=[") {
		return Named{Entry: &entry}
	}
	return Named{File: launchers[registry] + "'" + word + "'"}
}

// ofRepository leaves a URL that it can't read to Import, which says why.
func ofRepository(address string) Named {
	source, err := importer.ParseRepository(address)
	if err != nil {
		return Named{}
	}
	file, _ := json.Marshal(map[string]any{"name": strings.TrimSuffix(path.Base(source.URL+"/"+source.Dir), ".git"), "source": source}) // Plain data.
	return Named{File: string(file)}
}
