// Package netrule reads the rules that name where traffic may go: host:port,
// *.domain:port, an address or a CIDR with a port, and *:port.
//
// A name never matches a range, nor an address a name, so matching needs no lookup.
package netrule

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Kind is what a rule's host part is.
type Kind int

// The kinds.
const (
	Name       Kind = iota // one host name
	Subdomains             // every name under a domain, but not the domain itself
	Range                  // an address or a CIDR
	Internet               // any public host
)

// Rule is a set of hosts and a port.
type Rule struct {
	Kind   Kind
	Name   string
	Prefix netip.Prefix
	// Port is 0 for every port.
	Port uint16
}

// Parse reads a rule that must have a port, which may be *. An error completes
// the sentence "The rule …".
func Parse(text string) (Rule, error) { return parse(text, false) }

// ParseBlock is Parse for a block list, where no port means every port.
func ParseBlock(text string) (Rule, error) { return parse(text, true) }

func parse(text string, portless bool) (rule Rule, err error) {
	if strings.Contains(text, "://") {
		return rule, errors.New("is a URL: write only the host and the port, such as api.example.com:443")
	}
	host, port, err := net.SplitHostPort(text)
	switch {
	case err != nil && !portless:
		return rule, errors.New("needs a host and a port, such as api.example.com:443")
	case err != nil:
		host = text
	case port != "*":
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return rule, errors.New("needs a port from 1 to 65535, or *")
		}
		rule.Port = uint16(number)
	}
	if address, err := netip.ParseAddr(host); err == nil {
		address = address.Unmap()
		rule.Kind, rule.Prefix = Range, netip.PrefixFrom(address, address.BitLen())
		return rule, nil
	}
	if prefix, err := netip.ParsePrefix(host); err == nil && !prefix.Addr().Is4In6() {
		rule.Kind, rule.Prefix = Range, prefix.Masked()
		return rule, nil
	}
	if host == "*" {
		rule.Kind = Internet
		return rule, nil
	}
	if domain, ok := strings.CutPrefix(host, "*."); ok {
		rule.Kind, host = Subdomains, domain
	}
	if rule.Name = Canonical(host); !IsName(rule.Name) {
		return Rule{}, errors.New("must start with a host name in ASCII, *.domain, an address, a CIDR or *")
	}
	return rule, nil
}

// Canonical is a host as rules compare it: in ASCII lower case, with no final dot.
func Canonical(host string) string {
	lower := []byte(strings.TrimSuffix(host, "."))
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}

// IsName reports whether a canonical host is a DNS name. One that ends in a
// number is not, since some resolvers read it as an address.
func IsName(host string) bool {
	outside := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_' }
	var last string
	for last = range strings.SplitSeq(host, ".") {
		if last == "" || len(last) > 63 || strings.ContainsFunc(last, outside) {
			return false
		}
	}
	return len(host) <= 253 && strings.Trim(last, "0123456789") != "" && !strings.HasPrefix(last, "0x")
}

// Target is a canonical name or an address, and a port.
type Target struct {
	Host string
	Port uint16
}

func (t Target) String() string { return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port))) }

// ParseTarget reads host:port.
func ParseTarget(text string) (Target, bool) {
	rule, err := Parse(text)
	switch {
	case err != nil || rule.Port == 0:
	case rule.Kind == Name:
		return Target{rule.Name, rule.Port}, true
	case rule.Kind == Range && rule.Prefix.IsSingleIP():
		return Target{rule.Prefix.Addr().String(), rule.Port}, true
	}
	return Target{}, false
}

// Matches reports whether the rule covers target. Whether a host is public is
// for the dialer to say.
func (r Rule) Matches(target Target) bool {
	if r.Port != 0 && r.Port != target.Port {
		return false
	}
	switch r.Kind {
	case Name:
		return target.Host == r.Name
	case Subdomains:
		return strings.HasSuffix(target.Host, "."+r.Name)
	case Range:
		address, err := netip.ParseAddr(target.Host)
		return err == nil && r.Prefix.Contains(address.Unmap())
	}
	return true
}

// List is a set of rules.
type List []Rule

// ParseList reads rules that were checked before. One that can't be read matches nothing.
func ParseList(texts []string) List {
	var list List
	for _, text := range texts {
		if rule, err := ParseBlock(text); err == nil {
			list = append(list, rule)
		}
	}
	return list
}

// Matches reports whether any rule covers target.
func (l List) Matches(target Target) bool {
	return slices.ContainsFunc(l, func(r Rule) bool { return r.Matches(target) })
}

// Ranges returns the addresses that the list covers on a port.
func (l List) Ranges(port uint16) []netip.Prefix {
	var ranges []netip.Prefix
	for _, r := range l {
		if r.Kind == Range && (r.Port == 0 || r.Port == port) {
			ranges = append(ranges, r.Prefix)
		}
	}
	return ranges
}
