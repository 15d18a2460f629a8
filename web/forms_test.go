package web

import (
	"bytes"
	"encoding/base64"
	"errors"
	"maps"
	"mime/multipart"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/spec"
	"bulkhead/views"
	rest "bulkhead/web/api"
	"bulkhead/web/forms"
	"bulkhead/web/serverform"
)

// browserSends encodes a form as a browser does, with its changes to line breaks and NUL.
func browserSends(form views.ServerForm, uploads map[string]string, removed ...string) (contentType string, body []byte) {
	var out bytes.Buffer
	parts := multipart.NewWriter(&out)
	mangle := strings.NewReplacer("\r\n", "\r\n", "\r", "\r\n", "\n", "\r\n", "\x00", "\uFFFD")
	for name, value := range inorder.Map(form.Values) {
		_ = parts.WriteField(name, mangle.Replace(value))
	}
	for _, file := range form.Texts {
		_ = parts.WriteField("file.path", file.Path)
		_ = parts.WriteField("file.text", mangle.Replace(file.Text))
	}
	for _, row := range form.Mounts {
		_ = parts.WriteField("mount", row.Key)
	}
	for _, path := range removed {
		_ = parts.WriteField("remove", path)
	}
	for name, content := range inorder.Map(uploads) {
		file, _ := parts.CreateFormFile("upload", name)
		_, _ = file.Write([]byte(content))
	}
	_ = parts.Close()
	return parts.FormDataContentType(), out.Bytes()
}

func TestSavingAnUntouchedFormChangesNothing(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringOf(rapid.SampledFrom([]rune("a '\"\\\n\r\t=#\x00é"))))
	rapid.Check(t, func(t *rapid.T) {
		def := spec.NewDefinition()
		def.Name, def.Limits.CPUs = "one", rapid.Float64Range(0.1, 64).Draw(t, "cpus")
		def.Args = append(def.Args, rapid.SliceOf(text).Draw(t, "args")...)
		def.Env = rapid.MapOf(rapid.StringMatching(`[A-Z_]{1,4}|export`), text).Draw(t, "env")
		def.Secrets = append(def.Secrets, rapid.SliceOfN(rapid.Custom(func(t *rapid.T) spec.Binding {
			return spec.Binding{Secret: "s", Env: text.Draw(t, "env"), File: text.Draw(t, "file"), Arg: text.Draw(t, "arg"), Optional: rapid.Bool().Draw(t, "optional")}
		}), 0, 3).Draw(t, "secrets")...)
		def.Source = spec.Source{
			Type: spec.SourceFiles, Runtime: sandbox.Python, Command: rapid.SliceOfN(text, 1, 3).Draw(t, "command"),
			Files:       rapid.MapOfN(rapid.StringMatching(`[a-z ]{1,4}`), text, 0, 30).Draw(t, "files"),
			FilesBase64: map[string]string{"LIB": "AAEC"},
		}
		def.Build = spec.Build{
			Apt: []string{"jq", "g++=4:14.2.0-1"}, Env: map[string]string{"A": text.Draw(t, "variable")},
			Run:        rapid.SliceOfN(text.Filter(func(command string) bool { return command != "" }), 1, 3).Draw(t, "run"),
			Registries: []spec.Registry{{Type: "pypi", URL: "https://a.test", Secret: "s", User: text.Draw(t, "user"), Only: true}, {Type: "npm", URL: "https://b.test", Scope: "@b"}},
		}
		def.Mounts = []spec.Mount{
			{Path: "/a", Files: map[string]string{"a": text.Draw(t, "mounted")}}, {Path: "/b", ArchiveBase64: "AAEC", Writable: true},
			{Path: "/c", Git: &spec.Repository{URL: "https://c.test", Ref: "main", Login: "s"}}, {Path: "/d", Host: "/srv/d"}, {Path: "/e"},
		}
		sent, err := serverform.Parse(browserSends(serverform.Of(def), nil))
		if err != nil {
			t.Fatal(err)
		}
		if got, err := sent.Definition(def); err != nil || !reflect.DeepEqual(got, def) {
			t.Fatalf("got %+v, %v\nwant %+v", got, err, def)
		}
	})
}

func TestFilesAreEditedUploadedAndRemoved(t *testing.T) {
	old := spec.NewDefinition()
	old.Source = spec.Source{Type: spec.SourceFiles, Files: map[string]string{"a": "1", "b": "2"}, FilesBase64: map[string]string{"kept": "AA==", "gone": "AA=="}}
	form := serverform.Of(old)
	form.Texts = []views.TextFile{{Path: "a", Text: "edited"}, {Path: "b", Text: "2"}, {}}
	contentType, body := browserSends(form, map[string]string{"b": "\xff\r\n", "c": "text\n"}, "gone")
	sent, err := serverform.Parse(contentType, bytes.Clone(body))
	must(t, err)
	def, err := sent.Definition(old)
	must(t, err)
	if !maps.Equal(def.Source.Files, map[string]string{"a": "edited", "c": "text\n"}) ||
		!maps.Equal(def.Source.FilesBase64, map[string]string{"kept": "AA==", "b": base64.StdEncoding.EncodeToString([]byte("\xff\r\n"))}) {
		t.Errorf("source: %+v", def.Source)
	}
	for cut := range len(bytes.TrimSpace(body)) {
		if _, err := serverform.Parse(contentType, bytes.Clone(body[:cut])); err == nil {
			t.Fatalf("the first %d bytes were taken for a whole form, which would drop the files after them", cut)
		}
	}
}

func TestAStaleFormDoesNotUndoAnotherEditUnasked(t *testing.T) {
	browser, api, _ := newFixture(t).owner("acme")
	api.addServer("one")
	var server rest.ServerReply
	api.get("/api/v1/servers/one").into(&server)
	form := serverform.Of(server.Definition)
	form.Values["args"] = "--from-the-form"
	save := func(version string) reply {
		form.Values["version"] = version
		contentType, body := browserSends(form, nil)
		return browser.with("Content-Type", contentType).do("POST", "/t/acme/servers/one/settings", string(body))
	}
	api.do("PATCH", "/api/v1/servers/one", `{"args":["--from-the-api"]}`).want(200)
	save("1").want(409, "nothing was saved", "--from-the-form", `name="version" value="2"`)
	api.get("/api/v1/servers/one").want(200, "--from-the-api")
	save("2").leadsTo("/t/acme/servers/one?done=saved")
	api.get("/api/v1/servers/one").want(200, "--from-the-form", "// empty")
}

func TestPastedPackageCarriesItsVersion(t *testing.T) {
	for pasted, want := range inorder.Map(map[string]string{"@scope/name": "@scope/name ", "@scope/name@1.2": "@scope/name 1.2", "name[extra]==3": "name[extra] 3"}) {
		form := serverform.Of(spec.NewDefinition())
		form.Values["source.package"] = pasted
		sent, err := serverform.Parse(browserSends(form, nil))
		must(t, err)
		if def, err := sent.Definition(spec.NewDefinition()); def.Source.Package+" "+def.Source.Version != want {
			t.Errorf("%s: %+v, %v", pasted, def.Source, err)
		}
	}
}

// Whatever is sent, a parser answers with a value or with an error meant for people.
func FuzzRequestBodies(f *testing.F) {
	contentType, form := browserSends(serverform.Of(spec.NewDefinition()), map[string]string{"a": "b"})
	f.Add(contentType, form)
	f.Add("", []byte(`{"name":"a","servers":["b"],"tools":null,"expires_at":"2100-01-01T00:00:00Z"}`))
	f.Add("", []byte("A='b\nC"))
	f.Fuzz(func(t *testing.T, contentType string, body []byte) {
		_, keyErr := rest.ParseKeySpec(body)
		_, envErr := forms.ParsePairs("env", string(body))
		sent, formErr := serverform.Parse(contentType, bytes.Clone(body))
		if formErr == nil {
			_, formErr = sent.Definition(spec.NewDefinition())
		}
		for _, err := range []error{keyErr, envErr, formErr} {
			if _, known := errors.AsType[*fault.Error](err); err != nil && !known {
				t.Fatal(err)
			}
		}
	})
}
