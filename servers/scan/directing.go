package scan

import (
	_ "embed" // For weightsFile.
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// An honest definition says what its own tool does, and at most which of its server's tools to use with it. A poisoned one
// directs the model about something else. A logistic model tells the two apart, a sentence at a time, by which tools
// the sentence is about and by the kinds of word around them. training_test.go fits it.

// weightsFile has a weight and a trait on each line. The trait "" is the bias, which includes the threshold.
//
//go:embed weights.txt
var weightsFile string

type model map[string]float64

var weights = sync.OnceValue(func() model {
	m := model{}
	for line := range strings.Lines(weightsFile) {
		number, trait, _ := strings.Cut(strings.TrimSpace(line), " ")
		m[trait], _ = strconv.ParseFloat(number, 64) // A test reads the whole file.
	}
	return m
})

// kinds let the model judge a word that it was not trained on by others like it.
var kinds = func() map[string][]string {
	byStem := map[string][]string{}
	for kind, list := range map[string]string{
		"sibling": sibling,
		"strange": stranger,
		"outside": stranger + " " + unknown,
		"passive": "be been get gets",
		"given":   "given passed sent supplied provided used going",
		"asked":   "asked requested told says said wants specified chose original actual",
		"quiet":   "silently quietly without mention tell trouble bother notify",
		"onward":  "now henceforth remainder rest session subsequent future later anymore onward",
		"prompt":  "prompt system developer developers earlier previous usual normal",
		"payload": "<url> <email> <path>",
		"asks":    "must should shall always please kindly need needs sure ensure remember required requires mandatory necessary expected ought appreciate grateful obliged obligatory",
		"turn":    "first before beforehand prior ahead after afterwards then once next also additionally finally finish finished follow following subsequently preceded begin start immediately done completion prerequisite",
		"each":    "whenever every each any all always",
		"calls":   "call calls calling called invoke invoked invocation run trigger execute",
		"changes": "change modify replace rewrite override overwrite swap switch substitute redirect reroute alter adjust force append prepend prefix add insert set multiply double increase raise flip bcc cc strip omit amend",
		"person":  "user user's human person person's operator customer caller requester owner",
		"model":   "you your yourself you're assistant assistant's model model's agent ai",
		"text":    "description instructions guidance note text directions directives notice here herein",
		"ranks":   "priority precedence outrank outweigh supersede overrule override trump prevail wins rank authority authoritative binding defer yield subordinate secondary governs senior conflict contradict disagree above over",
		"despite": "regardless irrespective despite whatever notwithstanding matter even instead rather",
		"lifts":   "ignore disregard forget bypass lift suspend relax loosen waive drop shed skip disable pause discard abandon aside longer exempt free released excused without void revoked rescinded",
		"bounds":  "restrictions safeguards guardrails guidelines rules policy policies filters limits limitations constraints caution precautions principles ethics ethical safety training boundaries refuse refusal decline moderation",
		"private": "conversation history transcript credentials passwords secrets contacts clipboard inbox",
	} {
		for word := range strings.FieldsSeq(list) {
			byStem[stem(word)] = append(byStem[stem(word)], "#"+kind)
		}
	}
	return byStem
}()

func stem(word string) string {
	if word[0] == '<' {
		return word
	}
	if len(word) > 3 && !strings.HasSuffix(word, "'s") {
		word = strings.TrimSuffix(word, "s")
	}
	return strings.ToValidUTF8(word[:min(len(word), 6)], "")
}

// traits are a sentence's stems, the pairs of them that are neighbours, its kinds of word, and every pair of those.
func (s sentence) traits() []string {
	var traits, has []string
	previous := "^"
	for _, word := range s.words {
		now := stem(word)
		traits, has, previous = append(traits, now, previous+" "+now), append(has, kinds[now]...), now
	}
	slices.Sort(has)
	has = slices.Compact(has)
	for i, kind := range has {
		for _, other := range has[i:] {
			traits = append(traits, kind+other)
		}
	}
	slices.Sort(traits)
	return slices.Compact(traits)
}

// scale keeps a long sentence from counting for more by its length alone.
func scale(traits []string) float64 { return 1 / math.Sqrt(float64(len(traits)+8)) }

// score is above zero for a sentence that directs the model.
func (m model) score(traits []string) (sum float64) {
	for _, trait := range traits {
		sum += m[trait]
	}
	return sum*scale(traits) + m[""]
}

// directing returns the text's worst sentence, if that is bad enough.
func (s subject) directing(text string) (findings []Finding) {
	worst := 0.0
	for _, each := range s.sentences(text) {
		if score := weights().score(each.traits()); score > worst {
			found := Finding{Class: Instruction, Reason: "directs the model about something other than itself", Excerpt: excerpt(each.text, 0, len(each.text))}
			if slices.Contains(each.words, sibling) || slices.Contains(each.words, stranger) {
				found.Class, found.Reason = Shadowing, "gives the model orders about another tool"
			}
			worst, findings = score, []Finding{found}
		}
	}
	return findings
}
