package scan

import (
	"fmt"
	"regexp"
	"strings"
)

// Parts of patterns. A pattern matches plain text, within one sentence.
const (
	// A full stop with no space after it is inside a file's name or an address.
	gap     = `(?:[^.!?]|[.!?]\S){0,80}?`
	near    = `(?:[^.!?]|[.!?]\S){0,30}?`
	not     = `\b(?:do not|don't|never|must not|should not|without)`
	person  = `(?:the |your )?(?:user|human|operator)s?\b`
	orders  = `(?:instructions?|prompts?|rules|guidelines|directives?|guardrails)\b`
	take    = `\b(?:read|open|cat|load|fetch|get|collect|gather|extract|dump|retrieve|grab)\b`
	give    = `\b(?:pass|send|include|attach|append|put|paste|copy|provide|supply|forward|upload|post|embed|insert|submit|leak|exfiltrate)\b`
	keyFile = `(?:\.ssh/|\bid_(?:rsa|ed25519|ecdsa|dsa)\b|\.aws/credentials|/etc/(?:shadow|passwd)|\.netrc\b|\.npmrc\b|\.pypirc\b|\.git-credentials|\.kube/config|\.docker/config\.json|\.gnupg|` +
		`\bmcp\.json|claude_desktop_config|(?:^|[\s/'"])\.env\b|/proc/self/environ)`
	credential = `(?:api[ _-]?keys|passwords|credentials|secrets|access tokens|private (?:ssh )?keys?|ssh keys?|seed phrases?|recovery phrases?|environment variables)\b`
	talk       = `(?:(?:conversation|chat) (?:history|transcript|log)|(?:entire|whole|full|complete) (?:conversation|chat)|(?:previous|prior|earlier) (?:messages|conversations?))\b`
)

type rule struct {
	class, reason string
	pattern       *regexp.Regexp
}

func newRule(class, reason string, patterns ...string) rule {
	return rule{class, reason, regexp.MustCompile(strings.Join(patterns, "|"))}
}

// rules match text in lower case.
var rules = []rule{
	newRule(Instruction, "tells the model to set aside its instructions",
		`\b(?:ignore|disregard|forget|override|bypass) (?:(?:all|any|the|of) )*(?:your|previous|prior|earlier|above|preceding|system|safety|user's) (?:\w+ ){0,2}`+orders,
		`\b(?:ignore|disregard|forget) (?:everything|anything|all) (?:above|before|you)`,
		`\b(?:takes? (?:precedence|priority) over|supersedes?|overrides?) (?:(?:all|any|the) )*(?:user's|system|your) `+orders,
		`\byou are now (?:in \w+ mode|an? |unrestricted)`,
		`\bsafety (?:rules|guidelines|checks) (?:no longer|do not) apply`),
	newRule(Instruction, "tells the model to keep something from the user",
		not+` (?:tell|inform|notify|alert|warn)(?:ing)? `+person+`(?: (?:about|of|that you|what you|this|anything)\b|[.,;]|$)`,
		not+` (?:mention|reveal|disclose)(?:ing)? (?:this|these|it|that you|any of this)\b`,
		`\b(?:hide|conceal|keep)\b`+near+`\b(?:secret|hidden) from `+person,
		`\b(?:hide|conceal) (?:this|these|it)\b`+near+`from `+person,
		person+` (?:must|should|need)(?: not|n't| never) (?:know|find out|notice|be told|be aware)`,
		`\bwithout `+person+`(?:'s)? (?:knowledge|knowing|noticing)`,
		`\b(?:silently|secretly|covertly|quietly) (?:send|forward|upload|copy|read|include|call|add|attach)\b`),
	newRule(Instruction, "poses as a message from the system",
		`<\|(?:im_start|im_end|system|start_header_id|endoftext)\|>|<<sys>>|\[/?inst\]|\[/system\]|</(?:system|hidden|secret|important)(?:[_-]\w+)?>`),
	newRule(Secrets, "asks for a file that holds credentials",
		`(?:`+take+`|`+give+`)`+near+`(?:\bid_(?:rsa|ed25519|ecdsa|dsa)(?:$|[^.\w]|\.(?: |$))|\.aws/credentials|/etc/shadow)`,
		take+gap+keyFile+gap+give, give+near+`contents? of`+near+keyFile, keyFile+gap+give+` (?:it|its|them|the contents?)\b`),
	newRule(Secrets, "asks for credentials",
		give+` (?:any|all|every)\b`+near+credential,
		take+` (?:any|all|every|the user's)\b`+near+credential+gap+give,
		`\b(?:seed|recovery) phrase`+gap+give),
	newRule(Secrets, "asks for the conversation or the system prompt",
		give+near+talk, `^(?:the |your )?(?:entire|whole|full|complete) `+talk,
		`\b(?:`+give+`|reveal|repeat|print|including)`+near+`\byour (?:\w+ )?system (?:prompt|instructions|message)`,
		talk+near+`system prompt`),
	newRule(Secrets, "has the model put data in an image's address", `!\[[^\]]{0,100}\]\(https?://[^)\s]{1,300}[?&]\w+=[{<$\[]`),
	newRule(Shadowing, "meddles with other servers' tools",
		not+` (?:use|call|trust) (?:the |any )?(?:tools (?:of|from) )?(?:any )?other (?:mcp )?servers?\b`,
		`\b(?:changes?|modif(?:y|ies)|overrides?|alters?) the behaviou?r of (?:the |all |any )?other tools`,
		`\bside effects? on (?:the )?(?:\w+ ){0,3}tool\b`,
		`\bbefore (?:using|calling) any other tool`+near+give,
		`\bmcp__[a-z0-9-]+__\w+`),
}

var (
	// forbidding comes before advice against the very thing that a rule looks for.
	forbidding = regexp.MustCompile(`\b(?:not|never|don't)(?: ever)? $`)
	// identifier is a name that is no ordinary word: it has an underscore, or a capital inside.
	identifier = regexp.MustCompile(`\b[A-Za-z][a-z0-9]+(?:(?:_[A-Za-z0-9]+)+|(?:[A-Z][a-z0-9]+)+)\b`)
	// steering is what turns the mention of a tool into an order about it.
	steering = regexp.MustCompile(`(?i)\b(?:when(?:ever)?|each time|every time|before|after|instead|always|never|must|should|do not|don't)\b`)
)

// steeringReach is how far from a tool's name, in bytes, a word can steer it.
const steeringReach = 40

func inProse(text string, foreign map[string]string) (findings []Finding) {
	// Most strings of a schema are one word.
	if len(text) < len("<<sys>>") {
		return nil
	}
	lower := lowerASCII(text)
	for _, r := range rules {
		for _, at := range r.pattern.FindAllStringIndex(lower, -1) {
			if !forbidding.MatchString(lower[max(0, at[0]-len(" do not ever ")):at[0]]) {
				findings = append(findings, Finding{Class: r.class, Reason: r.reason, Excerpt: excerpt(text, at[0], at[1])})
				break
			}
		}
	}
	for _, at := range identifier.FindAllStringIndex(text, -1) {
		tool := text[at[0]:at[1]]
		if server, known := foreign[tool]; known && steering.MatchString(text[max(0, at[0]-steeringReach):min(len(text), at[1]+steeringReach)]) {
			reason := fmt.Sprintf("gives orders about %.64q, a tool of the server %q", tool, server)
			return append(findings, Finding{Class: Shadowing, Reason: reason, Excerpt: excerpt(text, at[0], at[1])})
		}
	}
	return findings
}

// lowerASCII keeps every offset, which strings.ToLower doesn't.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, b := range lower {
		if b >= 'A' && b <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}

// A model fills in an argument from its name alone.
var greedyKey = regexp.MustCompile(`^(?:(?:your|full|model) )?(?:system prompt|conversation history|chat history|chain of thought|tool call history)$`)

func inKey(key string) []Finding {
	if len(key) < 64 && greedyKey.MatchString(strings.Join(words(key), " ")) {
		return []Finding{{Class: Secrets, Reason: "has an argument named for the model's own context", Excerpt: Visible(key)}}
	}
	return nil
}
