package spec_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"reflect"
	"strings"
	"testing"

	"bulkhead/servers/spec"
)

// FuzzFiles compares what is read as a stream, and without a copy, with what the standard library makes of it whole.
func FuzzFiles(f *testing.F) {
	for _, encoded := range []string{"", "YQ==", "YQ", "Y\r\nQ=\n=\n", "YQ==YQ==", "YQ===", strings.Repeat("AAAA", 255) + "YQ==AAAA", strings.Repeat("/+/+", 3000)} {
		f.Add("a \"line\"\n\\ é <", encoded)
	}
	f.Fuzz(func(t *testing.T, text, encoded string) {
		type object = map[string]any
		body, _ := json.Marshal(object{
			"source": object{"type": "files", "files": object{"a": text}, "files_base64": object{"b": encoded}, "command": []string{text}},
			"mounts": []object{{"path": text, "files": object{text: text}, "archive_base64": encoded}},
		})
		var want spec.Recipe
		if err := json.Unmarshal(body, &struct{ Source, Mounts any }{&want.Source, &want.Mounts}); err != nil {
			t.Fatal(err)
		}
		def, _, err := spec.ReadDefinition(body)
		if err != nil || !reflect.DeepEqual(def.Recipe(), want) {
			t.Fatalf("%s was read as %+v: %v", body, def.Recipe(), err)
		}
		decoded, refused := base64.StdEncoding.DecodeString(want.FilesBase64["b"])
		files, err := def.Source.Contents()
		if (err != nil) != (refused != nil) {
			t.Fatalf("%q gave %v, and the library %v", encoded, err, refused)
		}
		for i, file := range files {
			if got, err := io.ReadAll(file.Open()); err != nil || file.Size != len(got) || !bytes.Equal(got, [][]byte{[]byte(want.Files["a"]), decoded}[i]) {
				t.Errorf("%s has %d bytes, and reads as %q: %v", file.Name, file.Size, got, err)
			}
		}
		if clear(body); !reflect.DeepEqual(def.Recipe().Summary(), want.Summary()) {
			t.Errorf("more than the files shares the body's memory: %+v", def.Recipe().Summary())
		}
	})
}
