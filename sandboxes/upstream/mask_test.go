package upstream

import (
	"encoding/base64"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/internal/redact"
)

func TestMaskingKeepsAMessageUsable(t *testing.T) {
	var hidden redact.Set
	hidden.AddWithParts("postgres://app:query@db.test", "*")
	hidden.AddWithParts("pässwörd", "*")
	hidden.AddWithParts("4821", "*")
	encoded := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	for body, want := range inorder.Map(map[string]string{
		`{"name":"query","query":{"default":"postgres://app:query@db.test","n":1.0,"maximum":4821}}`: `{"name":"query","query":{"default":"*","n":1.0,"maximum":4821}}`,
		`{"name":"postgres://app:query@db.test","postgres:\/\/app:query@db.test":1}`:                 `{"name":"*","*#1":1}`,
		`{"structuredContent":{"name":"query","pin":4821}}`:                                          `{"structuredContent":{"name":"*","pin":"*"}}`,
		`{"content":[{"text":"p\u00e4ssw\u00f6rd"},{"text":"{\"a\": \"p\\u00e4ssw\\u00f6rd\"}"}]}`:   `{"content":[{"text":"*"},{"text":"{\"a\": \"*\"}"}]}`,
		`{"contents":[{"blob":"` + encoded("pin=4821;") + `"},{"blob":"AAAA4821"}]}`:                 `{"contents":[{"blob":"` + encoded("pin=*;") + `"},{"blob":"AAAA4821"}]}`,
	}) {
		if got, _ := MaskBody([]byte(body), &hidden); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
