package detect

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/viper"
	"github.com/zricethezav/gitleaks/v8/config"
)

// families are the detectors that stand for several of gitleaks' rules, by how those
// rules' IDs start. Their prefixes are enough to go by, so they count at any entropy.
// Any other rule's detector has its ID, with underscores.
var families = map[string]string{
	"age-secret-key": "age_key", "anthropic-": "anthropic_key", "aws-access-token": "aws_access_key", "gcp-api-key": "google_api_key",
	"github-": "github_token", "gitlab-": "gitlab_token", "huggingface-": "huggingface_token", "jwt": "jwt", "npm-": "npm_token",
	"openai-": "openai_key", "pypi-": "pypi_token", "sendgrid-": "sendgrid_key", "slack-": "slack_token", "slack-webhook": "slack_webhook",
	"stripe-": "stripe_key",
}

// tokenAfterCue has the rules whose cue is common in prose, such as the "s." that ends a sentence,
// with the length of the shortest token that they take after it.
var tokenAfterCue = map[string]int{"vault-service-token": 24}

// These are parts of gitleaks' expressions.
const (
	// anyName lets a rule's label be the end of a longer name. It changes no secret
	// that is found, and makes a search several times slower.
	anyName = `[\w.-]{0,50}?`
	// sourceEnd is what follows a token in source code. In prose and URLs, any punctuation does.
	sourceEnd = `(?:[\x60'"\s;]|\\[nr]|$)`
)

// gitleaksRules returns a detector for each of gitleaks' rules that applies to any text.
func gitleaksRules() (detectors []*Detector) {
	rules := defaultRules()
	for _, id := range rules.OrderedRules {
		rule := rules.Rules[id]
		// findPrivateKeys also finds a key that was cut short.
		if rule.Path != nil || id == "private-key" {
			continue
		}
		name, longest := strings.ReplaceAll(id, "-", "_"), 0
		for prefix, family := range families {
			if strings.HasPrefix(id, prefix) && len(prefix) > longest {
				name, longest, rule.Entropy = family, len(prefix), 0
			}
		}
		d := &Detector{Name: name, Class: Credential, byLabel: id == "generic-api-key" || strings.HasPrefix(id, "curl-")}
		if name == "age_key" {
			d.Class = PrivateKey
		}
		d.finders = []*finder{{cues: rule.Keywords, near: true, follows: tokenAfterCue[id], find: finderOf(rule, slices.Concat(rules.Allowlists, rule.Allowlists))}}
		detectors = append(detectors, d)
	}
	return detectors
}

func defaultRules() config.Config {
	var written config.ViperConfig
	reader := viper.New()
	reader.SetConfigType("toml")
	err := reader.ReadConfig(strings.NewReader(config.DefaultConfig))
	if err == nil {
		err = reader.Unmarshal(&written)
	}
	rules, failed := written.Translate()
	if err != nil || failed != nil {
		panic("gitleaks' built-in rules can't be read")
	}
	return rules
}

func finderOf(rule config.Rule, allowlists []*config.Allowlist) func(string, func(int, int)) {
	pattern, group, least := rule.Regex.String(), rule.SecretGroup, rule.Entropy
	if strings.Contains(pattern, anyName) {
		pattern = strings.ReplaceAll(pattern, anyName, "")
	} else if rest, bounded := strings.CutPrefix(pattern, `\b(`); bounded && !strings.HasPrefix(rest, "?") {
		pattern = wordStart + "(" + strings.Replace(rest, sourceEnd, `(?:[^\w-]|$)`, 1)
	}
	expression := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(text string, found func(int, int)) {
		for _, at := range expression().FindAllStringSubmatchIndex(text, -1) {
			// The secret is the rule's group, or the first that matched, or the whole.
			start, end := at[0], at[1]
			for i := max(group, 1); 2*i < len(at); i++ {
				if at[2*i+1] > at[2*i] {
					start, end = at[2*i], at[2*i+1]
					break
				}
			}
			named := at[0]
			for named > max(at[0]-50, 0) && (isAlnum(text[named-1]) || strings.IndexByte("_.-", text[named-1]) >= 0) {
				named--
			}
			secret, match := text[start:end], text[named:at[1]]
			if least == 0 || entropy(secret) > least && !slices.ContainsFunc(allowlists, func(a *config.Allowlist) bool { return allows(a, secret, match) }) {
				found(start, end)
			}
		}
	}
}

// allows leaves out the lists that go by a file or a line, which would let a sender
// exempt a secret by what it writes beside it.
func allows(a *config.Allowlist, secret, match string) bool {
	if a.MatchCondition == config.AllowlistMatchAnd || a.RegexTarget == "line" {
		return false
	}
	stops, _ := a.ContainsStopWord(secret)
	return stops || a.RegexTarget == "match" && a.RegexAllowed(match) || a.RegexTarget != "match" && a.RegexAllowed(secret)
}

// entropy is Shannon's, in bits for each byte.
func entropy(text string) (bits float64) {
	var counts [256]int
	for i := range len(text) {
		counts[text[i]]++
	}
	for _, count := range counts {
		if share := float64(count) / float64(len(text)); count > 0 {
			bits -= share * math.Log2(share)
		}
	}
	return bits
}
