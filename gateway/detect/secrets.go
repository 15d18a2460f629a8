package detect

import (
	"regexp"
	"strings"
)

var secretDetectors = []*Detector{
	{"private_key", PrivateKey, finder{findPrivateKeys, []string{"-----BEGIN "}}},
	{"age_key", PrivateKey, prefixed(`1[0-9A-Z]{58}`, "AGE-SECRET-KEY-")},
	{"aws_access_key", Credential, prefixed(`[A-Z0-9]{16}\b`, "AKIA", "ASIA")},
	{"github_token", Credential, prefixed(`[A-Za-z0-9_]{36,}`, "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_")},
	{"gitlab_token", Credential, prefixed(`[\w-]{20,}`, "glpat-")},
	{"slack_token", Credential, prefixed(`[0-9][A-Za-z0-9-]{15,}`, "xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-")},
	{"slack_webhook", Credential, prefixed(`[A-Za-z0-9/]{30,}`, "hooks.slack.com/services/")},
	{"stripe_key", Credential, prefixed(`[A-Za-z0-9]{16,}`, "sk_live_", "rk_live_", "sk_test_", "whsec_")},
	{"anthropic_key", Credential, prefixed(`[\w-]{32,}`, "sk-ant-")},
	{"openai_key", Credential, prefixed(`(?:(?:proj|svcacct|admin)-[\w-]{32,}|[A-Za-z0-9]{32,})`, "sk-")},
	{"google_api_key", Credential, prefixed(`[\w-]{35}`, "AIza")},
	{"npm_token", Credential, prefixed(`[A-Za-z0-9]{36}\b`, "npm_")},
	{"pypi_token", Credential, prefixed(`[\w-]{50,}`, "pypi-AgE")},
	{"huggingface_token", Credential, prefixed(`[A-Za-z]{34}\b`, "hf_")},
	{"sendgrid_key", Credential, prefixed(`[\w-]{22}\.[\w-]{43}`, "SG.")},
	{"bulkhead_key", Credential, prefixed(`[0-9a-f]{48}`, "bh_")},
	{"jwt", Credential, prefixed(`[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}`, "eyJ")},
	{"url_password", Credential, following(`[^\s:/?#@"'<>]*:([^\s/?#@"'<>${*\[][^\s/?#@"'<>]{2,})@`, "://")},
	{"authorization_header", Credential, following(`[\\"']*[:=] *[\\"']*(?i:bearer|basic|token) ([\w.~+/-]{16,}=*)`, "uthorization", "UTHORIZATION")},
	// As in an environment file. A value that starts like a variable or a placeholder is none.
	{"assigned_secret", Credential, following(`=["']?([^\s"'\\$<{%*(\[][^\s"'\\(\[]{7,})(?:[\s"'\\]|$)`, "PASSWORD", "SECRET", "TOKEN", "API_KEY", "SECRET_KEY", "ACCESS_KEY")},
	{"aws_secret_key", Credential, following(`[\\"']* *[:=] *[\\"']*([A-Za-z0-9/+]{40})`, "secret_access_key", "SecretAccessKey")},
}

// prefixed finds words that are one of the prefixes and then rest.
func prefixed(rest string, prefixes ...string) finder {
	return search(rest, prefixes, func(text string, at []int, found func(int, int)) {
		if startsWord(text, at[0]) {
			found(at[0], at[1])
		}
	})
}

// following finds the group in rest, after one of the labels.
func following(rest string, labels ...string) finder {
	return search(rest, labels, func(_ string, at []int, found func(int, int)) { found(at[2], at[3]) })
}

// search has an expression for each literal, because regexp skips quickly to a
// literal start and is slow without one.
func search(rest string, literals []string, report func(text string, at []int, found func(int, int))) finder {
	expressions := make([]*regexp.Regexp, len(literals))
	for i, literal := range literals {
		expressions[i] = regexp.MustCompile(regexp.QuoteMeta(literal) + rest)
	}
	return finder{cues: literals, find: func(text string, found func(int, int)) {
		for i, literal := range literals {
			if strings.Contains(text, literal) {
				for _, at := range expressions[i].FindAllStringSubmatchIndex(text, -1) {
					report(text, at, found)
				}
			}
		}
	}}
}

var keyHeader = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----`)

// findPrivateKeys finds PEM, OpenSSH and PGP blocks. One that was cut short runs
// to the end of the text. A header with no key after it is only a mention.
func findPrivateKeys(text string, found func(int, int)) {
	for done := 0; strings.Contains(text[done:], "-----BEGIN "); {
		at := keyHeader.FindStringIndex(text[done:])
		if at == nil {
			return
		}
		start, end := done+at[0], done+at[1]
		if hasKeyMaterial(text[end:min(end+256, len(text))]) {
			footer := strings.Replace(text[start:end], "BEGIN", "END", 1)
			if n := strings.Index(text[end:], footer); n >= 0 {
				end += n + len(footer)
			} else {
				end = len(text)
			}
			found(start, end)
		}
		done = end
	}
}

// hasKeyMaterial looks for a run of base64, or for a footer after a short one.
func hasKeyMaterial(text string) bool {
	run, longest := 0, 0
	body, _, closed := strings.Cut(text, "-----END ")
	for i := range len(body) {
		if run++; !isAlnum(body[i]) && body[i] != '+' && body[i] != '/' {
			run = 0
		}
		longest = max(longest, run)
	}
	return longest >= 32 || closed && longest >= 8
}
