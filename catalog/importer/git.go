package importer

import (
	"net/url"
	"regexp"
	"strings"

	"bulkhead/runtime/sandbox"
	"bulkhead/servers/spec"
)

var (
	// npmShorthand is how npm names a repository on a well-known host, GitHub by default.
	npmShorthand   = regexp.MustCompile(`^(?:(github|gitlab|bitbucket):)?(\w[\w.-]*/[\w.-]+)(#.+)?$`)
	shorthandHosts = map[string]string{"": "github.com", "github": "github.com", "gitlab": "gitlab.com", "bitbucket": "bitbucket.org"}
	namedAt        = regexp.MustCompile(`^[\w.\[\],-]+ *@ *git\+`)
)

// repositoryOf reads what npx or uvx was told to install, if that is a git repository.
func (b *builder) repositoryOf(named, program string, runtime sandbox.Runtime) (source spec.Source, isGit bool) {
	if short := npmShorthand.FindStringSubmatch(named); short != nil && runtime == sandbox.Node {
		named = "git+https://" + shorthandHosts[short[1]] + "/" + short[2] + short[3]
	}
	text, isGit := strings.CutPrefix(namedAt.ReplaceAllString(named, "git+"), "git+")
	address, err := url.Parse(text)
	if !isGit || err != nil || address.Host == "" {
		return source, false
	}
	source = spec.Source{Type: spec.SourceGit, Runtime: runtime}
	if runtime == sandbox.Node {
		source.Ref = address.Fragment
	} else {
		options, _ := url.ParseQuery(address.Fragment) // What can be read is enough.
		source.Dir = options.Get("subdirectory")
		address.Path, source.Ref, _ = strings.Cut(address.Path, "@")
		if program != "" { // npm puts no project's own program on the PATH.
			source.Command = []string{program}
		}
	}
	if address.Scheme == "ssh" {
		address.Scheme, address.Host = "https", address.Hostname()
	}
	if address.User != nil {
		b.warn("Its repository is cloned over HTTPS, with no login. For a private one, store a token as a secret and name it under Settings.")
	}
	source.URL = (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
	return source, true
}
