package rawjson

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestAnEditKeepsTheRest(t *testing.T) {
	const before = `{"big":1e999, "\ud83d":[ 1 ],"a":{"b":1,"n":12345678901234567890.10},"a":2}`
	const want = `{"big":1e999,"\ud83d":[ 1 ],"a":{"b":{"c":true},"n":12345678901234567890.10}}`
	original := Value(before)
	if got := Set(original, Value("true"), "a", "b", "c"); string(got) != want || string(original) != before {
		t.Errorf("got %s from %s", got, original)
	}
}

func TestWhatIsSetIsRead(t *testing.T) {
	names := rapid.StringOfN(rapid.RuneFrom([]rune("aA\"\\\n🙂")), 0, 2, -1)
	rapid.Check(t, func(t *rapid.T) {
		model := rapid.MapOf(names, names).Draw(t, "object")
		object, _ := json.Marshal(model)
		name, text := names.Draw(t, "name"), names.Draw(t, "text")
		edited := Set(object, Quote(text), name)
		model[name] = text
		want, _ := json.Marshal(model)
		if Canonical(edited) != Canonical(want) || Text(Get(edited, name)) != text || Parse(edited).Without(name).Get(name) != nil {
			t.Fatalf("got %s, want %s", edited, want)
		}
	})
}

func FuzzEdit(f *testing.F) {
	f.Add(`{"a":{"b":[1,{"c":null}]},"a":"\ud83d"}`, "a")
	f.Add(` [1, "x"]`, "")
	f.Add(`{"a":`, "a")
	f.Fuzz(func(t *testing.T, text, name string) {
		name = strings.ToValidUTF8(name, "")
		edited := Set(Value(text), Value("7"), name, name)
		if !json.Valid(edited) || string(Get(edited, name, name)) != "7" || !json.Valid(Array(Elements(Value(text)))) {
			t.Fatalf("%q became %q", text, edited)
		}
	})
}

func FuzzOutline(f *testing.F) {
	f.Add(`{"a":"\"}","b":[{"c":1}],"id":2}`, 3)
	f.Add(strings.Repeat(`"a" `, 3000)+`"`+strings.Repeat("x", 2000), 0)
	f.Fuzz(func(t *testing.T, line string, cut int) {
		var whole, split Outline
		whole.Add([]byte(line))
		cut = min(max(cut, 0), len(line))
		split.Add([]byte(line[:cut]))
		split.Add([]byte(line[cut:]))
		if len(whole.text) > outlineLimit || !bytes.Equal(whole.text, split.text) {
			t.Fatalf("%q whole, %q in two pieces", whole.text, split.text)
		}
		if len(line) < outlineLimit && json.Valid([]byte(line)) && !json.Valid(whole.text) {
			t.Fatalf("the outline of %q is %q", line, whole.text)
		}
	})
}
