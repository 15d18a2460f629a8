package jsonrpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"bulkhead/internal/inorder"
)

func TestRefusedMessages(t *testing.T) {
	const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	for body, want := range inorder.Map(map[string]string{
		``:                             "empty",
		`{`:                            "not valid JSON",
		`[` + ping:                     "not valid JSON",
		`[` + ping + `,]`:              "not valid JSON",
		ping + ping:                    "more follows",
		`[]`:                           "batch is empty",
		`[[` + ping + `]]`:             "JSON object",
		`"ping"`:                       "JSON object",
		`{"id":1,"method":"ping"}`:     `"2.0"`,
		`{"jsonrpc":"2.0","id":1}`:     "must have a method",
		`{"jsonrpc":"2.0","method":7}`: "method's name",
		"{\"jsonrpc\":\"2.0\xff\"}":    "UTF-8",
		`{"jsonrpc":"2.0","id":null,"method":"ping"}`:                          "string or a number",
		`{"jsonrpc":"2.0","id":1,"method":"a","method":"b"}`:                   "twice",
		`{"jsonrpc":"2.0","id":1,"method":"a","m\u0065thod":"b"}`:              "twice",
		`{"jsonrpc":"2.0","id":1,"method":"a","Method":"b"}`:                   "spelled",
		`{"jsonrpc":"2.0","id":1,"method":"a","paramſ":{}}`:                    "spelled",
		`{"jsonrpc":"2.0","ID":1,"method":"a"}`:                                "spelled",
		`{"jsonrpc":"2.0","id":1,"method":"a","params":{"name":"a","name":1}}`: "twice",
		`{"jsonrpc":"2.0","id":1,"method":"a","result":{}}`:                    "no result",
		`{"jsonrpc":"2.0","id":1,"method":"a","params":1}`:                     "params",
		`{"jsonrpc":"2.0","id":1,"result":{},"error":{}}`:                      "either",
		`[` + strings.Repeat(ping+",", maxBatch) + ping + `]`:                  "at most 100",
		`{"jsonrpc":"2.0","method":"` + strings.Repeat("m", 2000) + `"}`:       "at most 1024",
	}) {
		if _, _, refused := parse([]byte(body), fromClient); refused == nil || !strings.Contains(refused.Text, want) {
			t.Errorf("%.80s: refusal %v, want one with %q", body, refused, want)
		}
	}
}

func TestOnlyTheIDChanges(t *testing.T) {
	body := "{\"x-new\": [1e999, \"\\ud83d\"],\r\n \"id\" : 90071992547409931 ,\"jsonrpc\":\"2.0\",\"method\":\"a\",\"params\":{\"id\":1}}"
	want := strings.NewReplacer("90071992547409931", `"new"`, "\r\n", "  ").Replace(body)
	messages, batch, refused := parse([]byte(" "+body+"\n"), fromClient)
	if refused != nil || batch {
		t.Fatal(refused, batch)
	}
	if got := string(bytes.Join(messages[0].WithID([]byte(`"new"`)), nil)); got != want || string(messages[0].ID) != "90071992547409931" {
		t.Errorf("got %s with id %s, want %s", got, messages[0].ID, want)
	}
}

// FuzzParseMessages checks the gateway's reading against encoding/json's, which
// ignores case and takes the last of repeated keys, as a server might.
func FuzzParseMessages(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":"x"}}`)
	f.Add("[{\"jsonrpc\":\"2.0\",\n\"method\":\"n\"},{\"result\":null,\"jsonrpc\":\"2.0\",\"id\":1}]")
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"a","METHOD":"b"}`)
	f.Fuzz(func(t *testing.T, body string) {
		messages, _, refused := parse([]byte(body), fromClient)
		if refused != nil {
			if !json.Valid(refused.Reply().Raw) {
				t.Fatalf("the refusal %q is not JSON", refused.Text)
			}
			return
		}
		for _, m := range messages {
			edited := m.WithBody([]byte(`{"edited":1}`))
			again, _, refused := parse(edited.Raw, fromClient)
			if refused != nil || !reflect.DeepEqual(again[0].WithID([]byte("7")), edited.WithID([]byte("7"))) ||
				string(again[0].Params)+string(again[0].Result)+string(again[0].Error) != `{"edited":1}` {
				t.Fatalf("%q was edited into %q: %v", m.Raw, edited.Raw, refused)
			}
			if m.ID != nil {
				moved := m.For([]byte(`"other"`))
				if again, _, refused := parse(moved.Raw, fromClient); refused != nil || string(again[0].ID) != `"other"` || !bytes.Equal(moved.Body(), m.Body()) {
					t.Fatalf("%q got another id as %q: %v", m.Raw, moved.Raw, refused)
				}
			}
			var seen struct {
				Method     string
				ID, Params json.RawMessage
			}
			if err := json.Unmarshal(m.Raw, &seen); err != nil || bytes.ContainsAny(m.Raw, "\r\n") {
				t.Fatalf("accepted %q: %v", m.Raw, err)
			}
			if seen.Method != m.Method || !bytes.Equal(seen.ID, m.ID) || m.Kind != Response && !bytes.Equal(seen.Params, m.Params) {
				t.Fatalf("%q is read as %+v, and by the gateway as %q %s %s", m.Raw, seen, m.Method, m.ID, m.Params)
			}
		}
	})
}

func TestLinesAreWholeOrOutlined(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 40_000
		var input []byte
		var sent [][]byte
		for id := range rapid.IntRange(1, 4).Draw(t, "lines") {
			filler := strings.Repeat(rapid.StringOf(rapid.RuneFrom([]rune("a\"\\{}[]\n🙂"))).Draw(t, "text")+"x", rapid.SampledFrom([]int{1, 300, 45_000}).Draw(t, "times"))
			fields := map[string]any{"jsonrpc": "2.0", "id": id, "result": map[string]any{"id": 99, "list": []string{filler}}}
			fields[rapid.SampledFrom([]string{"before", "zafter"}).Draw(t, "extra")] = filler
			line, _ := json.Marshal(fields)
			sent, input = append(sent, line), append(append(input, line...), '\n')
		}
		lines := NewLineReader(iotest.HalfReader(bytes.NewReader(input)), limit)
		for id, want := range sent {
			line, tooLong, err := lines.Next()
			if err != nil || tooLong != (len(want) > limit) || !tooLong && !bytes.Equal(line, want) {
				t.Fatalf("line %d of %d bytes: got %d bytes, too long %v, %v", id, len(want), len(line), tooLong, err)
			}
			messages, _, refused := parse(line, fromServer)
			if refused != nil || !reflect.DeepEqual([]byte(messages[0].ID), []byte{'0' + byte(id)}) {
				t.Fatalf("line %d became %.200s: %v", id, line, refused)
			}
		}
		if _, _, err := lines.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last line: %v", err)
		}
	})
}
