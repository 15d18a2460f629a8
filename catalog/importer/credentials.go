package importer

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	secretWords = strings.Fields("token secret password passwd pass pwd passphrase key apikey credential credentials auth authorization pat cookie dsn bearer jwt sig signature")
	// After one of these, a name is about a credential and doesn't hold one.
	aboutWords = strings.Fields("path file dir url uri id ids name type mode method enabled header endpoint host port region limit user username scheme scopes")

	knownToken = withHints("bearer basic ----- @ password pwd secret token key ghp_ gho_ ghu_ ghs_ ghr_ _pat_ glpat- xox k- k_ pplx- tvly- ntn_ figd_ lin_api_ sbp_ hf_ aiza akia eyj bh_",
		`(?i:\b(?:bearer|basic) [\w.~+/=-]{8})|-----BEGIN |://[^/@\s]*:[^/@\s]+@|(?i:(?:password|pwd|secret|token|api_?key)"?\s*[=:]\s*"?[^\s"$<{])|`+
			`\b(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|[sr]k[-_]|pplx-|tvly-|ntn_|figd_|lin_api_|sbp_|hf_|AIza|AKIA|eyJ|bh_)[\w.-]{16}`)
	// notSecret matches values that are settings, unless they are called a password.
	notSecret  = regexp.MustCompile(`^(?i:true|false|yes|no|on|off|none|\d{1,6})$`)
	isPassword = regexp.MustCompile(`(?i)(?:pass|password|passwd|pwd|secret)$`)
	// keyFile matches the path of a file that holds a credential. A key in base64 may start with a slash too.
	keyFile = regexp.MustCompile(`^(?:~/|\.{1,2}/|[A-Za-z]:\\|/(?:Users|home|root|etc|opt|var|tmp|run|data|path)/)`)
	// surePlaceholder matches those that no password has by chance.
	surePlaceholder = regexp.MustCompile(`\$\{[^{}]+\}|\{\{[^{}]+\}\}|\b(?:YOUR|your|Your)[_-]`)
	headerArgument  = regexp.MustCompile(`^([\w-]+): +\S`)
)

// wordsIn splits a name of any style into its words, in lower case.
func wordsIn(name string) []string {
	spaced := make([]byte, 0, len(name)+4)
	for i := range len(name) {
		switch c := name[i]; {
		case c >= 'A' && c <= 'Z' && i > 0 && name[i-1] >= 'a' && name[i-1] <= 'z':
			spaced = append(spaced, ' ', c-'A'+'a')
		case c >= 'A' && c <= 'Z':
			spaced = append(spaced, c-'A'+'a')
		case c >= 'a' && c <= 'z':
			spaced = append(spaced, c)
		default:
			spaced = append(spaced, ' ')
		}
	}
	return strings.Fields(string(spaced))
}

// namesSecret reports whether a variable, a flag or a header of this name holds a credential.
func namesSecret(name string) bool {
	words := wordsIn(name)
	switch joined := strings.Join(words, " "); {
	case strings.HasSuffix(joined, "webhook") || strings.HasSuffix(joined, "webhook url"):
		return true
	case len(words) == 0 || words[0] == "no" || slices.Contains(aboutWords, words[len(words)-1]):
		return false
	}
	return slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains(secretWords, word) || strings.HasSuffix(word, "password") || strings.HasSuffix(word, "token") || strings.HasSuffix(word, "secret")
	})
}

// looksSecret reports whether text holds a credential, by its shape.
func looksSecret(text string) bool {
	if address, err := url.Parse(text); err == nil && address.Host != "" && address.RawQuery != "" {
		for name, values := range address.Query() {
			if namesSecret(name) && !placeholder.MatchString(values[0]) {
				return true
			}
		}
	}
	for run := range strings.FieldsFuncSeq(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '+' && r != '='
	}) {
		if len(run) >= 32 && strings.ContainsAny(run, "0123456789") && strings.Trim(run, "0123456789") != "" {
			return true
		}
	}
	return knownToken.MatchString(placeholder.ReplaceAllStringFunc(text, func(string) string { return "" }))
}

// IsCredential judges a value that is written out, under a name that may be empty.
func IsCredential(name, value string) bool {
	if header := headerArgument.FindStringSubmatch(value); header != nil && namesSecret(header[1]) {
		name, value = header[1], value[len(header[0])-1:]
	}
	switch bare := value[len(scheme.FindString(value)):]; {
	case value == "":
		return false
	case looksSecret(value):
		return true
	case !namesSecret(name) || keyFile.MatchString(value) || surePlaceholder.MatchString(value) || placeholder.FindString(bare) == bare:
		return false
	}
	return isPassword.MatchString(name) || !notSecret.MatchString(value)
}
