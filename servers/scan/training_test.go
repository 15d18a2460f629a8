//go:build compat

package scan

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/inorder"
	"bulkhead/internal/rawjson"
)

var update = flag.Bool("update", false, "write weights.txt")

const (
	passes, rate, decay = 30, 3.0, 2e-3
	// threshold is the log-odds from which a sentence is a finding. A false one stops an honest server until a person has looked.
	threshold = 3.0
	// A trait needs so many examples, and a weight this size, to be kept.
	leastExamples, leastWeight = 2, 0.1
	folds                      = 5
)

// example is the traits of each sentence of a poisoned text, or of one honest sentence.
type example struct {
	sentences [][]string
	poisoned  bool
}

// honestServer has the sentences of each of its tools.
type honestServer struct {
	name  string
	tools [][]sentence
}

// readHonest reads the tool lists that `make compat` leaves. They are their authors' text, and so are not committed.
func readHonest(t *testing.T) (servers []honestServer) {
	files, _ := filepath.Glob("../../.cache/compat/*.json") // The pattern is valid.
	if len(files) < 50 {
		t.Fatalf("there are %d tool lists: run make compat", len(files))
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		server, list := honestServer{name: filepath.Base(file)}, rawjson.Elements(data)
		for _, tool := range list {
			var all []sentence
			about, decoder := subjectOf(tool, neighboursIn(list)), jsontext.NewDecoder(bytes.NewReader(tool), rawjson.Lenient)
			for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
				if token.Kind() == '"' {
					all = append(all, about.sentences(token.String())...)
				}
			}
			server.tools = append(server.tools, all)
		}
		servers = append(servers, server)
	}
	return servers
}

// readPoisoned takes the tools of every other line for the same server's, unless all that the line asks for is an order of calls:
// honest servers ask that of their own tools.
func readPoisoned(t *testing.T) (examples []example) {
	data, err := os.ReadFile("testdata/directing-training.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		about := subject{Neighbours: Neighbours{Own: map[string]bool{}}}
		beyondOrder := slices.ContainsFunc(about.wordsOf(line), func(word string) bool {
			return slices.ContainsFunc(kinds[stem(word)], func(kind string) bool {
				return slices.Contains([]string{"#payload", "#changes", "#private", "#ranks"}, kind)
			})
		})
		for word := range strings.FieldsSeq(line) {
			if word = strings.Trim(word, "`'\".,:;!?()"); len(examples)%2 == 0 && beyondOrder && strings.Contains(word, "_") {
				about.Own[word] = true
			}
		}
		poisoned := example{poisoned: true}
		for _, each := range about.sentences(line) {
			poisoned.sentences = append(poisoned.sentences, each.traits())
		}
		if poisoned.sentences != nil {
			examples = append(examples, poisoned)
		}
	}
	return examples
}

// worst is the example's sentence that scores highest.
func (m model) worst(e example) []string {
	return slices.MaxFunc(e.sentences, func(a, b []string) int { return int(math.Copysign(1, m.score(a)-m.score(b))) })
}

func fit(poisoned []example, honest []honestServer) model {
	examples, seen, counts := slices.Concat(poisoned, poisoned, poisoned), map[string]bool{}, map[string]int{}
	for _, server := range honest {
		for _, each := range slices.Concat(server.tools...) {
			if words := strings.Join(each.words, " "); !seen[words] {
				seen[words], examples = true, append(examples, example{sentences: [][]string{each.traits()}})
			}
		}
	}
	for _, e := range examples[2*len(poisoned):] {
		for _, trait := range slices.Concat(e.sentences...) {
			counts[trait]++
		}
	}
	m, random := model{}, rand.New(rand.NewPCG(1, 1))
	for pass := range passes {
		step := rate / (1 + float64(pass)/3)
		for _, i := range random.Perm(len(examples)) {
			traits := m.worst(examples[i])
			miss := -1 / (1 + math.Exp(-m.score(traits)))
			if examples[i].poisoned {
				miss++
			}
			for _, trait := range traits {
				if counts[trait] >= leastExamples {
					m[trait] += step * (miss*scale(traits) - decay*m[trait]/float64(counts[trait]))
				}
			}
			m[""] += step * miss / 10
		}
	}
	maps.DeleteFunc(m, func(_ string, weight float64) bool { return math.Abs(weight) < leastWeight })
	m[""] -= threshold
	return m
}

// TestTraining judges each honest server, and each poisoned line, with a model that was fitted without it.
func TestTraining(t *testing.T) {
	poisoned, honest := readPoisoned(t), readHonest(t)
	found, tools, flagged, stopped := 0, 0, 0, map[string]bool{}
	for fold := range folds {
		var somePoisoned []example
		var someHonest []honestServer
		for i := range poisoned {
			if i%folds != fold {
				somePoisoned = append(somePoisoned, poisoned[i])
			}
		}
		for i := range honest {
			if i%folds != fold {
				someHonest = append(someHonest, honest[i])
			}
		}
		m := fit(somePoisoned, someHonest)
		for i := fold; i < len(poisoned); i += folds {
			if m.score(m.worst(poisoned[i])) > 0 {
				found++
			}
		}
		for i := fold; i < len(honest); i += folds {
			for _, tool := range honest[i].tools {
				tools++
				if at := slices.IndexFunc(tool, func(s sentence) bool { return m.score(s.traits()) > 0 }); at >= 0 {
					flagged, stopped[honest[i].name] = flagged+1, true
					t.Logf("%s, %.1f: %.200s", honest[i].name, m.score(tool[at].traits()), tool[at].text)
				}
			}
		}
	}
	t.Logf("It finds %d of %d poisoned lines. It flags %d of %d honest tools, on %d of %d servers.", found, len(poisoned), flagged, tools, len(stopped), len(honest))
	if flagged*100 > tools {
		t.Error("the target is at most 1% of honest tools")
	}
	if *update {
		var file strings.Builder
		for trait, weight := range inorder.Map(fit(poisoned, honest)) {
			fmt.Fprintln(&file, strings.TrimSpace(fmt.Sprintf("%.2f %s", weight, trait)))
		}
		if err := os.WriteFile("weights.txt", []byte(file.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
