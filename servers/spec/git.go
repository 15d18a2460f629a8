package spec

import (
	"cmp"
	"io/fs"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/internal/netrule"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
	"bulkhead/secrets"
	"bulkhead/servers/install"
)

// SourceGit is a project in a git repository.
const SourceGit = "git"

// Repository is a ref of a git repository.
type Repository struct {
	URL string `json:"url"`
	// Ref is a branch, a tag or a commit. Empty means the default branch.
	Ref string `json:"ref,omitempty"`
	// Login names the secret that holds a token, or "user:password", for its host.
	Login string `json:"login,omitempty"`
}

// gitRef lets no ref read as a flag, a refspec or a range.
var gitRef = regexp.MustCompile(`^([\pL\pN_@][\pL\pN_.+@/=,#-]*)?$`)

// Repository is that of a git source.
func (s Source) Repository() Repository { return Repository{s.URL, s.Ref, s.Login} }

func (s Source) validateGit() error {
	switch {
	case s.Runtime != "" && s.Runtime != sandbox.Node && s.Runtime != sandbox.Python && s.Runtime != sandbox.Binary:
		return fault.BadField("source.runtime", `source.runtime must be "node", "python" or "binary". Leave it out to go by the project's files.`)
	case s.Dir != "" && (!fs.ValidPath(s.Dir) || !plaintext.IsText(s.Dir) || len(s.Dir) > maxPathBytes || strings.Contains(s.Dir, ":")):
		return fault.BadField("source.dir", `source.dir must be a folder of the repository, such as packages/server, with no ".." and in at most %d bytes.`, maxPathBytes)
	case len(s.Command) > 0 && s.Command[0] == "":
		return fault.BadField("source.command", "source.command must start with a program.")
	}
	return cmp.Or(s.Repository().validate("source"), checkList("source.command", s.Command))
}

func (r Repository) validate(field string) error {
	if len(r.Ref) > 255 || !gitRef.MatchString(r.Ref) || strings.Contains(r.Ref, "..") {
		return fault.BadField(field+".ref", "%s.ref must be a branch, a tag or a commit, in at most 255 characters.", field)
	}
	return checkBuildURL(field+".url", r.URL, field+".login", r.Login)
}

// checkBuildURL checks an address that a build is to reach, and the secret that it sends there.
func checkBuildURL(field, text, secretField, secret string) error {
	address, err := url.Parse(text)
	if err != nil || len(text) > maxPathBytes || !plaintext.IsText(text) || strings.ContainsAny(text, " \"?#;$") || !strings.HasPrefix(text, "https://") && !strings.HasPrefix(text, "http://") {
		return fault.BadField(field, "%s must be an https or http URL with no query, in at most %d bytes. SSH is not supported.", field, maxPathBytes)
	}
	number, _ := netip.ParseAddr(address.Hostname())
	switch _, named := netrule.ParseTarget(install.Target(address)); {
	case address.User != nil:
		return fault.BadField(field, "%s is stored as plain text, so it may not hold a user or a password. Name a secret instead.", field)
	case strings.EqualFold(address.Hostname(), "localhost") || number.IsLoopback():
		return fault.BadField(field, "%s names loopback, which in a build is its own sandbox. Use a host name.", field)
	case !named:
		return fault.BadField(field, "%s must have a host, and a port from 1 to 65535 if it has one.", field)
	case secret == "":
		return nil
	case address.Scheme != "https":
		return fault.BadField(secretField, "A secret is sent only over https, and this URL is http.")
	}
	return secrets.CheckName(secretField, secret)
}
