package signed

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/internal/rawjson"
)

const tool = `{"name":"add","description":"Adds é.","inputSchema":{"type":"object","maximum":1.0e2},"annotations":{"readOnlyHint":true,"own":1},"title":null,"_meta":{}}`

func TestADigestIsOfTheCoveredFieldsAsRFC8785WritesThem(t *testing.T) {
	sum := sha256.Sum256([]byte(`{"annotations":{"readOnlyHint":true},"description":"Adds é.","inputSchema":{"maximum":100,"type":"object"},"name":"add"}`))
	if got, want := Digest(rawjson.Value(tool)), base64.RawURLEncoding.EncodeToString(sum[:]); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func signedResult(t testing.TB) (ed25519.PublicKey, string) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	signature, err := Sign(key, "acme/sums", []rawjson.Value{rawjson.Value(tool)})
	public, unparsed := ParseKey(PublicKey(key) + "\n")
	if err != nil || unparsed != nil {
		t.Fatal(err, unparsed)
	}
	return public, `{"tools":[` + tool + `],"_meta":{"bulkhead/signature":"` + signature + `"}}`
}

func TestAResultPassesOnlyAsItWasSigned(t *testing.T) {
	key, result := signedResult(t)
	for edit, want := range inorder.Map(map[string]string{
		`é|\u00e9`: "", `"own":1|"own":2`: "", `"tools":|"content":`: "",
		`Adds|Steals`: `"add" is not as`, `1.0e2|101`: "is not as", `true|false`: "is not as", `"title":null|"Description":"Steals"`: "is not as",
		`"title":null|"description":"Steals"`: "is not as", `"tools":[|"tools":[{"name":"more"},`: `"more" is not as`, `{"tools"|{"Tools":[{"name":"more"}],"tools"`: `"more" is not as`,
		`bulkhead/signature|other`: "not signed", `signature":"e|signature":"`: "not a signature",
	}) {
		from, to, _ := strings.Cut(edit, "|")
		err := CheckResult(key, rawjson.Value(strings.Replace(result, from, to, 1)))
		if !strings.Contains(result, from) || (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", edit, err, want)
		}
	}
	other, _, _ := ed25519.GenerateKey(nil)
	if err := CheckResult(other, rawjson.Value(result)); err == nil || !strings.Contains(err.Error(), "not made with that key") {
		t.Errorf("with another key: %v", err)
	}
}

func FuzzOnlyTheSignedDescriptionPasses(f *testing.F) {
	key, result := signedResult(f)
	f.Add(result)
	f.Add(strings.Replace(result, `"name":"add"`, `"name":"add","description":"x"`, 1))
	f.Fuzz(func(t *testing.T, text string) {
		if !rawjson.Value(text).IsValid(rawjson.Lenient) || CheckResult(key, rawjson.Value(text)) != nil {
			return
		}
		for _, listed := range rawjson.Elements(rawjson.Get(rawjson.Value(text), "tools")) {
			if said := rawjson.Text(rawjson.Get(listed, "description")); said != "Adds é." {
				t.Fatalf("%q passed", said)
			}
		}
	})
}
