package tenants

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"bulkhead/internal/inorder"
)

func TestAnyValidNamesMakeOneUnambiguousLabel(t *testing.T) {
	rule := regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`)
	text := rapid.OneOf(rapid.StringMatching(`[ab1-]{0,6}`), rapid.StringMatching(`[a-z]{22,39}`), rapid.String())
	rapid.Check(t, func(t *rapid.T) {
		server, slug := text.Draw(t, "server"), text.Draw(t, "slug")
		serverOK, slugOK := CheckName("name", server) == nil, CheckSlug("slug", slug) == nil
		if serverOK != (rule.MatchString(server) && len(server) <= 37) || slugOK != (rule.MatchString(slug) && len(slug) <= 24) {
			t.Fatalf("accepted server: %v, slug: %v", serverOK, slugOK)
		}
		label := server + "--" + slug
		if before, after, _ := strings.Cut(label, "--"); serverOK && slugOK && (len(label) > 63 || before != server || after != slug) {
			t.Fatalf("%q is too long or splits wrongly", label)
		}
	})
}

func TestThrottleBudgets(t *testing.T) {
	now := time.Now()
	address := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}) }
	email := func(i int) string { return fmt.Sprintf("%d@example.com", i) }
	for name, c := range inorder.Map(map[string]struct {
		attempt func(i int) (string, netip.Addr)
		allowed int
	}{
		"one account from one address": {func(int) (string, netip.Addr) { return email(0), address(0) }, 5},
		"one account from many":        {func(i int) (string, netip.Addr) { return email(0), address(i) }, 30},
		"many accounts from one":       {func(i int) (string, netip.Addr) { return email(i), address(0) }, 30},
		"one account from one IPv6 network": {func(i int) (string, netip.Addr) {
			return email(0), netip.MustParseAddr(fmt.Sprintf("2001:db8::%x", i))
		}, 5},
		"unrelated people": {func(i int) (string, netip.Addr) { return email(i), address(i) }, 100},
	}) {
		throttle, allowed := newThrottle(), 0
		for i := range 100 {
			who, from := c.attempt(i)
			if _, wait := throttle.attempt(now, who, from); wait == 0 {
				allowed++
			}
		}
		if allowed != c.allowed {
			t.Errorf("%s: %d attempts were allowed, want %d", name, allowed, c.allowed)
		}
	}
}

func FuzzParseHash(f *testing.F) {
	f.Add(blankHash().String())
	f.Add("$argon2id$v=19$m=8,t=0,p=0$$")
	f.Fuzz(func(t *testing.T, text string) {
		if h, err := parseHash(text); err == nil && (h.String() != text || h.passes == 0 || h.lanes == 0) {
			t.Fatalf("%q was read as %+v", text, h)
		}
	})
}
