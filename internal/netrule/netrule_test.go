package netrule

import (
	"testing"

	"bulkhead/internal/inorder"
)

func TestMatching(t *testing.T) {
	for rule, hosts := range inorder.Map(map[string]map[Target]bool{
		"API.test.:443":  {{"api.test", 443}: true, {"api.test", 80}: false, {"x.api.test", 443}: false, {"xapi.test", 443}: false},
		"*.api.test:*":   {{"a.b.api.test", 1}: true, {"api.test", 1}: false, {"xapi.test", 1}: false, {"api.test.evil.test", 1}: false},
		"10.1.2.3/16:53": {{"10.1.9.9", 53}: true, {"::ffff:10.1.9.9", 53}: true, {"10.2.0.1", 53}: false, {"db.test", 53}: false},
		"*:443":          {{"any.test", 443}: true, {"192.0.2.1", 443}: true, {"any.test", 80}: false},
		"2001:db8::/32":  {{"2001:db8::1", 9}: true, {"2001:db9::1", 9}: false},
	}) {
		for target, want := range inorder.Map(hosts) {
			if got := ParseList([]string{rule}).Matches(target); got != want {
				t.Errorf("%s matches %s: %v", rule, target, got)
			}
		}
	}
}

func TestBadRules(t *testing.T) {
	for _, text := range []string{
		"", "a.test", ":443", "a.test:0", "a.test:65536", "a.test:+1", "https://a.test", "a.*.test:1", "*a.test:1", "*.:1", "a..test:1",
		"a b:1", "\u212a.test:1", "10.0.0.0/33:1", "2130706433:80", "0x7f.1:80", "127.1:80", "*.0.1:80",
	} {
		if rule, err := Parse(text); err == nil {
			t.Errorf("%q was read as %+v", text, rule)
		}
	}
}

// FuzzParseTarget checks what one click on Allow relies on.
func FuzzParseTarget(f *testing.F) {
	for _, text := range []string{"a.test:443", "A.test.:1", "[::1]:80", "[::ffff:1.2.3.4]:80", "1.2.3.4/32:9", "*.test:1", "*:*", "[fe80::1%x]:1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		target, ok := ParseTarget(text)
		if !ok {
			return
		}
		rule, err := Parse(target.String())
		if err != nil || !rule.Matches(target) || rule.Matches(Target{"x." + target.Host, target.Port}) || rule.Matches(Target{target.Host, target.Port + 1}) {
			t.Fatalf("%q is %v, whose rule is %+v: %v", text, target, rule, err)
		}
	})
}
