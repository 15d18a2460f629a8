package audit

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"pgregory.net/rapid"

	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
)

func (f *fixture) numbers(tenantID string, q Query) string {
	var got []int64
	for _, r := range f.find(tenantID, q) {
		got = append(got, r.Seq)
	}
	return fmt.Sprint(got)
}

func TestSearchFindsTextAsPeopleTypeIt(t *testing.T) {
	f := newFixture(t)
	acme := f.tenant("acme")
	for _, args := range []string{
		`{"path":"C:\\Users\\nina\\tax.xlsx"}`, `{"text":"she said \"ship it\""}`, `{"city":"Zürich, ÉCOLE, Straße"}`, `{"city":"Z\u00fcrich \ud83d\ude42"}`,
		`{"body":"{\"to\": \"Cr\\u00e8me\"}"}`, `{"command":"rm\t -rf\n\/srv"}`, `{"name":"ИВАНОВ"}`, `{"plain":"It's Fine"}`,
	} {
		f.must(f.Record(Record{TenantID: acme, Kind: Call, Method: "tools/call", Server: "bank", Tool: "transfer", Args: []byte(args)}))
	}
	f.must(f.Record(Record{TenantID: acme, Kind: Change, Method: "DELETE /keys/:id"}))
	for want, texts := range inorder.Map(map[string][]string{
		"[1]":               {`C:\Users\nina\tax.xlsx`, `c:\\users\\nina`, `"path": "C:`, `\tax`},
		"[2]":               {`said "ship it"`, `said \"ship`, `said “Ship it”`},
		"[4 3]":             {"zürich", "ZÜRICH", "zurich", "Zu\u0308rich", `Z\u00fcrich`},
		"[3]":               {"école", "STRASSE"},
		"[4]":               {"🙂"},
		"[5]":               {"crème", `"to":"creme"`},
		"[6]":               {"rm -rf /srv"},
		"[7]":               {"иванов"},
		"[8]":               {"it’s fine", "ÏT'S", `"plain": "it`},
		"[9]":               {"revoked a key", "delete /keys"},
		"[8 7 6 5 4 3 2 1]": {"Bank__Transfer"},
		"[]":                {"zürichsee", `C:\Windows`, "rm -rf /home", "shipit"},
	}) {
		for _, text := range texts {
			if got := f.numbers(acme, Query{Text: text}); got != want {
				t.Errorf("%s found %s, want %s", text, got, want)
			}
		}
	}

	t.Log("A match is found behind any number of records that only look like one.")
	for range 50 {
		f.must(f.Record(Record{TenantID: acme, Kind: Call, Args: []byte(`"é"`)}))
	}
	if got := f.numbers(acme, Query{Text: "иванов", Limit: 1}) + f.numbers(acme, Query{Text: "zurich", Limit: 1, OldestFirst: true}); got != "[7][3]" {
		t.Errorf("found %s", got)
	}
}

func TestSearchFindsAnyPartOfAnArgument(t *testing.T) {
	f := newFixture(t)
	acme, n := f.tenant("acme"), int64(0)
	letters := rapid.OneOf(rapid.RuneFrom([]rune(`\"/ unt0:,{'%_Aa`)), rapid.RuneFrom(nil, unicode.Letter, unicode.Symbol))
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SliceOfN(letters, 1, 12).Draw(t, "text")
		from := rapid.IntRange(0, len(text)-1).Draw(t, "from")
		part := string(text[from:rapid.IntRange(from+1, len(text)).Draw(t, "to")])
		quoted, _ := json.Marshal(string(text))
		if rapid.Bool().Draw(t, "all escaped") {
			quoted = []byte{'"'}
			for _, unit := range utf16.Encode(text) {
				quoted = fmt.Appendf(quoted, `\u%04x`, unit)
			}
			quoted = append(quoted, '"')
		}
		f.must(f.Record(Record{TenantID: acme, Kind: Call, Method: "tools/call", Args: fmt.Appendf(nil, `{"a":%s}`, quoted)}))
		if n++; f.numbers(acme, Query{Text: part, After: n - 1}) != fmt.Sprint([]int64{n}) {
			t.Fatalf("%q is not found in %s", part, quoted)
		}
	})
}

func TestASearchThatIsBehindDoesNotSayNothing(t *testing.T) {
	f := newFixture(t)
	acme := f.tenant("acme")
	f.sql("ALTER TABLE audit_totals RENAME TO away")
	f.calls(acme, 1)
	if _, err := f.Search(t.Context(), acme, Query{Text: "echo"}); !fault.Is(err, fault.Unavailable) {
		t.Errorf("with the record still in the journal: %v", err)
	}
	f.sql("ALTER TABLE away RENAME TO audit_totals")
	if got := f.numbers(acme, Query{Text: "echo"}) + f.numbers(acme, Query{Text: "other"}); got != "[1][]" {
		t.Errorf("found %s", got)
	}
}

func depthOf(value any) (depth int) {
	switch value := value.(type) {
	case []any:
		for _, inner := range value {
			depth = max(depth, depthOf(inner))
		}
		return depth + 1
	case map[string]any:
		for _, inner := range inorder.Map(value) {
			depth = max(depth, depthOf(inner))
		}
		return depth + 1
	}
	return 0
}

func TestAnyReaderCanReadARecord(t *testing.T) {
	f := newFixture(t)
	acme := f.tenant("acme")
	nested := func(depth int) string { return strings.Repeat("[", depth) + `"core"` + strings.Repeat("]", depth) }
	given := []string{nested(48), nested(49), nested(9997), nested(10000), `{"a":` + nested(9990) + `,"n":[1e999,` + strings.Repeat("9", 5000) + `,1.50],"core":0}`}
	for _, args := range given {
		f.must(f.Record(Record{TenantID: acme, Kind: Call, Args: []byte(args)}))
	}
	f.want("acme", "5")
	f.sql("UPDATE audit_records SET args = $1 WHERE seq = 3", nested(9997)) // As format version 1 stored it.
	records := f.find(acme, Query{Text: "core", OldestFirst: true})
	var page any
	encoded, err := json.Marshal(map[string]any{"items": records})
	f.must(err)
	if f.must(json.Unmarshal(encoded, &page)); len(records) != len(given) || depthOf(page) > 64 {
		t.Fatalf("%d records, nested %d deep", len(records), depthOf(page))
	}
	plain := strings.NewReplacer(`"`, "", `\`, "")
	for i, r := range records {
		if plain.Replace(string(r.Args)) != plain.Replace(given[i]) || i == 0 && string(r.Args) != given[0] {
			t.Errorf("%.60s… lost something: %.200s", given[i], r.Args)
		}
	}
}
