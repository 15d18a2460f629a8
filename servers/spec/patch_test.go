package spec

import (
	"encoding/json"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
)

func TestAPatchMergesAsALibraryDoes(t *testing.T) {
	old, err := ParseDefinition([]byte(`{"name":"a","env":{"A":"1","B":"2"},"mounts":[{"path":"/m","files":{"m":"<"}}],
		"source":{"type":"files","runtime":"node","command":["x"],"files":{"a":"1","b":"2"},"files_base64":{"c":"AA=="}}}`))
	if err != nil {
		t.Fatal(err)
	}
	whole, _ := json.Marshal(old)
	for _, patch := range []string{
		`{}`, `{"env":{"A":null,"C":"3"},"pool":null}`, `{"mounts":null}`, `{"mounts":[{"path":"/n"}]}`, `{"data":{"size_mb":16},"isolation":"key"}`,
		`{"source":{"files":{"a":null,"b":"new","d":"4"}}}`, `{"source":{"files":null}}`, `{"source":{"command":["y"]}}`, `{"source":null}`, `{"source":{"files":[]}}`,
		`{"source":{"files":{"c":"twice"}}}`, `{"source":{"type":"npm","package":"p"}}`, `{"unknown":null}`, `{"unknown":1}`,
		`{"source":{"type":"npm","package":"p","runtime":null,"command":null,"files":null,"files_base64":null}}`,
	} {
		merged, err := jsonpatch.MergePatch(whole, []byte(patch))
		if err != nil {
			t.Fatal(err)
		}
		want, wantErr := ParseDefinition(merged)
		fields, _ := ParseObject([]byte(patch))
		got, err := Patched(old, []byte(patch), fields)
		gotText, _ := json.Marshal(got)
		wantText, _ := json.Marshal(want)
		if (err == nil) != (wantErr == nil) || err == nil && string(gotText) != string(wantText) {
			t.Errorf("%s gave %s, %v\nwant %s, %v", patch, gotText, err, wantText, wantErr)
		}
	}
}
