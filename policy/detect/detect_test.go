package detect

import (
	"cmp"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bulkhead/internal/inorder"
	"bulkhead/internal/rawjson"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line may choose another.
	os.Exit(m.Run())
}

func all(*Detector, string) bool { return true }

func filler(n int) string { return strings.Repeat("aB3x", n)[:n] }

// samples are made here, so that no scanner takes this file for a leak. « and » mark what is found.
var samples = map[string][]string{
	"private_key": {
		"«-----BEGIN " + "OPENSSH PRIVATE KEY-----\n" + filler(70) + "\n-----END OPENSSH PRIVATE KEY-----»",
		"«-----BEGIN " + "RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n" + filler(64) + "\n-----END RSA PRIVATE KEY-----»",
	},
	"age_key":           {"«AGE-SECRET-KEY-1" + strings.Repeat("Q7", 29) + "»"},
	"aws_access_key":    {"«AKIA" + strings.Repeat("Q7", 8) + "»"},
	"aws_secret_key":    {"aws_secret_access_key = «" + filler(40) + "»", `"SecretAccessKey": "«` + filler(40) + `»"`},
	"github_token":      {"«ghp_" + filler(36) + "»", `a\n«github_pat_` + filler(82) + "»", "t%3D«ghs_" + filler(36) + "»"},
	"gitlab_token":      {"«glpat-" + filler(20) + "»"},
	"slack_token":       {"«xoxb-" + "1234567890-" + filler(24) + "»"},
	"slack_webhook":     {"https://«hooks.slack.com/services/" + "T000/B000/" + filler(24) + "»"},
	"stripe_key":        {"«sk_live_" + filler(24) + "»"},
	"anthropic_key":     {"«sk-ant-" + "api03-" + filler(80) + "»"},
	"openai_key":        {"«sk-" + filler(48) + "»", "«sk-proj-" + filler(100) + "»"},
	"google_api_key":    {"«AIza" + filler(35) + "»"},
	"npm_token":         {"«npm_" + filler(36) + "»"},
	"pypi_token":        {"«pypi-AgE" + filler(60) + "»"},
	"huggingface_token": {"«hf_" + strings.Repeat("aB", 17) + "»"},
	"sendgrid_key":      {"«SG." + filler(22) + "." + filler(43) + "»"},
	"bulkhead_key":      {"«bh_" + strings.Repeat("0f", 24) + "»"},
	"jwt":               {"«eyJ" + filler(20) + ".eyJ" + filler(30) + "." + filler(43) + "»"},
	"url_password": {
		"postgres://app:«hunter22»@db:5432/app", "redis://:«$uper/s3cret#1»@cache", "https://me:«p@ss?word»@git/a.git", "amqp://a:«12345678»@[::1]:5672",
	},
	"databricks_api_token": {"(«dapi" + "0f1e2d3c4b5a69788796a5b4c3d2e1f0»)"},
	"vault_service_token":  {"its rows. «s." + "q8Zr2mXv7Lp4" + "Ws9Kd3Ty6Hn1»", "«hvs." + "q8Zr2mXv7Lp4Ws9Kd3Ty6Hn1Bc5Gj0Fa8Ue2Ro7i-" + "Zq3Mx8vL1pW5sK7dT2yH9nB4cG6jF0aU_eR8oI3tYb5Nw1Cz7Ek4Dh»"},
	"linear_api_key":       {"«lin_api_" + "q8Zr2mXv7Lp4Ws9Kd3Ty6Hn1Bc5Gj0Fa8Ue2Ro7i»"},
	"generic_api_key":      {"service_credential: «q8Zr2mXv7Lp4" + "Ws9Kd3Ty6Hn1»"},
	"authorization_header": {"Authorization: Bearer «" + filler(30) + "»", `{"authorization":"Basic «` + filler(22) + `==»"}`},
	"assigned_secret": {"DB_PASSWORD=«correct-horse»", `export API_KEY="«` + filler(12) + `»"`,
		"jdbc:postgresql://db/app?user=a&password=«hunter2hunter2»&ssl=true", "Server=db;Pwd=«hunter2!»;", "https://a.test/?access_token=«abababab»&b=1",
		`{"password": "«hunterhunter»"}`, "mysql --password «hunter2»", "password: «hunter2»",
	},
	"card_number": {"«4111111111111111»", "«4111 1111 1111 1111» 123", "«5555-5555-5555-4444»", "«3782 822463 10005»", "1234 «6011111111111117»"},
	"email":       {"«first.last+tag@mail.example.com».", `\n«a@b.io»`},
	"phone":       {"«+44 20 7946 0958»", "«+1 (415) 555-0132»", "«(415) 555-0132»", "«415-555-0132»"},
	"us_ssn":      {"«078-05-1120»"},
	"iban":        {"«DE89 3704 0044 0532 0130 00»", "«GB82WEST12345698765432»"},
}

func plain(sample string) string { return strings.NewReplacer("«", "", "»", "").Replace(sample) }

func TestEachDetectorTakesOutItsFormAndNoMore(t *testing.T) {
	for _, d := range slices.Concat(secretDetectors, personalDetectors) {
		if len(samples[d.Name]) == 0 {
			t.Errorf("%s has no sample", d.Name)
		}
	}
	for name, texts := range inorder.Map(samples) {
		for _, sample := range texts {
			before, rest, _ := strings.Cut(sample, "«")
			_, after, _ := strings.Cut(rest, "»")
			for _, around := range []string{"", " so, "} {
				want := around + before + "[redacted:" + name + "]" + after + around
				if got, _ := Text(around+plain(sample)+around, Classes, all); got != want {
					t.Errorf("got %q, want %q", got, want)
				}
			}
		}
	}
}

func TestLookalikesAreLeft(t *testing.T) {
	for _, text := range []string{
		"4111111111111112", "0.4111111111111111", "41111111111111110000000", "1735142400000000", "id4111111111111111", "4 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1",
		"550e8400-e29b-41d4-a716-446655440000", "2026-12-25T14:05:00+01:00", "000-12-3456", "978-3-16-148410-0", "1.2.3+20261225140500",
		"git@example.com:a/b.git", "logo@2x.png", "@scope/name@1.2.3", "task-" + filler(40), "DE89370400440532013001",
		"https://example.com:8443/a@b", "postgres://app:${PASSWORD}@db/app", "TOKEN=$GITHUB_TOKEN", "API_KEY=<your-key-here>", `SECRET=os.getenv("S")`,
		"The file starts with -----BEGIN " + "PRIVATE KEY----- and is kept safe.", "-----BEGIN PUBLIC KEY-----\n" + filler(64), "Authorization: Bearer $TOKEN",
		"password: string", "connect(user=user, password=password)", "PWD=/srv/server", "https://a.test/?page_token=abababab", "the key to the api is a secret",
	} {
		if got, changed := Text(text, Classes, all); changed {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestAKeyThatIsCutShortIsTakenOutToTheEnd(t *testing.T) {
	if got, _ := Text("a -----BEGIN "+"EC PRIVATE KEY-----\n"+filler(64)+"\nmore", Classes, all); got != "a [redacted:private_key]" {
		t.Error(got)
	}
}

func TestJSONSeesThroughEscapesAndKeepsTheRest(t *testing.T) {
	in := `{"a\u0040b.io": 1, "c@d.io" : [4111111111111111, 1e400, "x\\"], "k": "\u0067hp_` + filler(36) + `", "big": 9007199254740993}`
	want := `{"[redacted:email]#1": 1, "[redacted:email]#2" : ["[redacted:card_number]", 1e400, "x\\"], "k": "[redacted:github_token]", "big": 9007199254740993}`
	if got, _ := JSON(rawjson.Value(in), Classes, all); string(got) != want {
		t.Errorf("got %s", got)
	}
	if got, changed := JSON(rawjson.Value(in), Classes, func(*Detector, string) bool { return false }); changed || string(got) != in {
		t.Errorf("with nothing judged, got %s", got)
	}
}

func TestASampleIsFoundWhereverItIsInJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sample := samples[rapid.SampledFrom(slices.Sorted(maps.Keys(samples))).Draw(t, "detector")][0]
		var value any = rapid.StringMatching(`[a-z"\\é\n]{0,9}`).Draw(t, "before") + " " + plain(sample)
		for range rapid.IntRange(0, 4).Draw(t, "depth") {
			value = map[string]any{rapid.String().Draw(t, "name"): []any{rapid.String().Draw(t, "neighbour"), value}}
		}
		encoded, _ := json.Marshal(value)
		got, changed := JSON(encoded, Classes, all)
		if _, again := JSON(got, Classes, all); !changed || again || !json.Valid(got) {
			t.Fatalf("%s became %s", encoded, got)
		}
	})
}

func FuzzJSON(f *testing.F) {
	for _, texts := range inorder.Map(samples) {
		f.Add([]byte(`{"a":[-1.5e3,` + string(rawjson.Quote(plain(texts[0]))) + `]}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, _ := JSON(data, Classes, all); json.Valid(data) && !json.Valid(got) {
			t.Fatalf("%s became %s", data, got)
		}
	})
}

func BenchmarkJSON(b *testing.B) {
	value := rawjson.Quote(strings.Repeat("On 25 December 2026 the build of https://example.com/a/b took 1,234 ms, \"as usual\".\n", 1000))
	b.SetBytes(int64(len(value)))
	for b.Loop() {
		JSON(value, Classes, all)
	}
}

func TestAFieldsNameMakesItsValueACredential(t *testing.T) {
	const gone = `"[redacted:secret_field]"`
	for in, want := range inorder.Map(map[string]string{
		`{"password": "hunter2hunter2"}`:                                `{"password": ` + gone + `}`,
		`{"a":[{"DB-Passwd":1234},"kept"],"newPassword":["x y"]}`:       `{"a":[{"DB-Passwd":` + gone + `},"kept"],"newPassword":[` + gone + `]}`,
		`{"headers":{"X-Api-Key":"abababab","Cookie":"sid=1; b=2"}}`:    `{"headers":{"X-Api-Key":` + gone + `,"Cookie":` + gone + `}}`,
		`{"token":"ghp_` + filler(36) + `"}`:                            `{"token":"[redacted:github_token]"}`,
		`{"token":"USDC","nextPageToken":"abababab","max_tokens":1000}`: "",
		`{"password":{"type":"string"},"api_key":"${API_KEY}"}`:         "",
	}) {
		if got, _ := JSON(rawjson.Value(in), Classes, all); string(got) != cmp.Or(want, in) {
			t.Errorf("%s became %s", in, got)
		}
	}
}

func TestAnExemptDetectorsMatchIsNotFoundAgainByItsLabel(t *testing.T) {
	in := rawjson.Value(`{"token":"ghp_` + filler(36) + `","env":"GITHUB_TOKEN=ghp_` + filler(36) + `"}`)
	if got, changed := JSON(in, Classes, func(d *Detector, _ string) bool { return d.Name != "github_token" }); changed {
		t.Errorf("got %s", got)
	}
}

func TestLongTextsAreSearchedToTheirEnd(t *testing.T) {
	token := "ghp_" + filler(36)
	prose := strings.Repeat("They keep the API key as a secret token, see https://a.test/auth. ", 5000)
	for _, start := range []string{prose, strings.Repeat("eyJhbGSKkeyA", 50_000) + " "} {
		if got, _ := Text(start+token, Classes, all); got != start+"[redacted:github_token]" {
			t.Errorf("the text ends in %q", got[max(len(got)-80, 0):])
		}
	}
	// Text that is made to run every rule everywhere is taken out, not let through.
	var dense strings.Builder
	for _, list := range known().cues.lists {
		for _, c := range list {
			dense.WriteString(c.text + "-")
		}
	}
	if got, _ := Text(strings.Repeat(dense.String(), 20)+" "+token, Classes, all); !strings.HasSuffix(got, "[redacted:unsearched]") {
		t.Errorf("the text ends in %q", got[max(len(got)-80, 0):])
	}
}
