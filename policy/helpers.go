package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"golang.org/x/net/idna"
	"golang.org/x/text/unicode/norm"

	"bulkhead/internal/wildcard"
)

// A helper that can't be sure how a server would read its input fails, since either
// answer would let the call through one kind of rule or the other.
var helpers = []cel.EnvOption{
	test("pathUnder", pathUnder),
	test("hostUnder", func(host, domain string) (bool, error) {
		host, domain = strings.ToLower(strings.TrimSuffix(host, ".")), strings.ToLower(strings.Trim(domain, "."))
		return host == domain || strings.HasSuffix(host, "."+domain), nil
	}),
	test("glob", func(text, pattern string) (bool, error) { return wildcard.Match(pattern, text), nil }),
	cel.Function("urlHost", cel.Overload("urlHost", []*cel.Type{cel.StringType}, cel.StringType, cel.UnaryBinding(func(address ref.Val) ref.Val {
		host, err := urlHost(string(address.(types.String)))
		if err != nil {
			return types.WrapErr(err)
		}
		return types.String(host)
	}))),
	method("lowerAscii", func(text string) string {
		return strings.Map(func(r rune) rune {
			if r > unicode.MaxASCII {
				return r
			}
			return unicode.ToLower(r)
		}, text)
	}),
	method("trim", strings.TrimSpace),
}

func test(name string, do func(a, b string) (bool, error)) cel.EnvOption {
	return cel.Function(name, cel.Overload(name, []*cel.Type{cel.StringType, cel.StringType}, cel.BoolType, cel.BinaryBinding(func(a, b ref.Val) ref.Val {
		verdict, err := do(string(a.(types.String)), string(b.(types.String)))
		if err != nil {
			return types.WrapErr(err)
		}
		return types.Bool(verdict)
	})))
}

func method(name string, do func(string) string) cel.EnvOption {
	return cel.Function(name, cel.MemberOverload(name, []*cel.Type{cel.StringType}, cel.StringType, cel.UnaryBinding(func(text ref.Val) ref.Val {
		return types.String(do(string(text.(types.String))))
	})))
}

const maxPathBytes, maxURLBytes = 8 << 10, 1 << 20

var dotsAndSlashes = strings.NewReplacer("%2e", ".", "%2f", "/")

func cleanPath(written string) (string, error) {
	lower := strings.ToLower(written)
	decoded := dotsAndSlashes.Replace(lower)
	switch {
	case written == "" || len(written) > maxPathBytes:
		return "", fmt.Errorf("a path has between 1 and %d bytes", maxPathBytes)
	case strings.ContainsFunc(written, unicode.IsControl) || strings.Contains(written, `\`) || written != strings.TrimSpace(written):
		return "", errors.New("the path has a backslash, a control character or a space at one end")
	case written[0] == '~' || written[0] == '$' || strings.Contains(written, "://"):
		return "", errors.New("the path starts with ~ or $, or is a URL")
	case decoded != lower && slices.Contains(strings.Split(decoded, "/"), ".."):
		return "", errors.New("the path has percent-encoded dots")
	}
	return path.Clean(norm.NFC.String(written)), nil
}

// pathUnder reports whether a path is the folder or inside it, once its dots are
// resolved. It can't see symbolic links.
func pathUnder(file, folder string) (bool, error) {
	file, fileErr := cleanPath(file)
	folder, folderErr := cleanPath(folder)
	switch {
	case fileErr != nil:
		return false, fileErr
	case folderErr != nil:
		return false, folderErr
	case path.IsAbs(folder) && !path.IsAbs(file):
		return false, errors.New("the path is relative, and the rule needs an absolute one")
	case path.IsAbs(file) && !path.IsAbs(folder):
		return false, errors.New("the path is absolute, and the rule needs a relative one")
	case file == ".." || strings.HasPrefix(file, "../"):
		return false, errors.New("the relative path climbs above its start")
	}
	return folder == "/" || folder == "." || file == folder || strings.HasPrefix(file, folder+"/"), nil
}

// urlHost returns an absolute URL's host in lower-case ASCII, without a port, a
// last dot or brackets.
func urlHost(address string) (string, error) {
	scheme, rest, _ := strings.Cut(address, "://")
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		rest = rest[:end]
	}
	// Browsers read a backslash as a slash and drop tabs, and other parsers don't.
	odd := func(r rune) bool { return r == '\\' || unicode.IsSpace(r) || unicode.IsControl(r) }
	parsed, err := url.Parse(scheme + "://" + rest)
	if err != nil || len(address) > maxURLBytes || strings.ContainsFunc(scheme+rest, odd) || strings.Count(rest, "@") > 1 ||
		!strings.EqualFold(parsed.Scheme, scheme) || parsed.Hostname() == "" || strings.Contains(parsed.Host, "%") {
		return "", errors.New("that is not an absolute URL with a host that every parser would agree on")
	}
	if ip, err := netip.ParseAddr(parsed.Hostname()); err == nil {
		return ip.Unmap().String(), nil
	}
	host, err := hostNames.ToASCII(parsed.Hostname())
	host = strings.TrimSuffix(host, ".")
	last := host[strings.LastIndexByte(host, '.')+1:]
	notInName := func(r rune) bool {
		return !unicode.IsLower(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_", r)
	}
	// A name that ends in a number, such as 0x7f.1, is an address in disguise.
	if err != nil || last == "" || unicode.IsDigit(rune(last[0])) || strings.ContainsFunc(host, notInName) {
		return "", errors.New("the URL's host is neither a name nor an address in its usual form")
	}
	return host, nil
}

var hostNames = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))
