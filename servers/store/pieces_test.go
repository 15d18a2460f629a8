package store

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bulkhead/internal/jsondoc"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/servers/spec"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func TestARecipeComesBackWithAllOfItsFilesOrNotAtAll(t *testing.T) {
	db := pgtest.New(t)
	store, ctx := &Store{DB: db.Gorm, Pool: db.Pool}, t.Context()
	server := ServerRow{ID: "00000000-0000-0000-0000-000000000001", TenantID: "00000000-0000-0000-0000-000000000002", Name: "one"}
	server.Tune(spec.NewDefinition())
	if err := db.Gorm.Exec(`INSERT INTO tenants (id, slug, name) VALUES (?, 'acme', '')`, server.TenantID).Error; err != nil || db.Gorm.Create(&server).Error != nil {
		t.Fatal("the server was not stored", err)
	}
	content := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.StringN(0, 4, -1).Draw(t, "text"), rapid.SampledFrom([]int{1, 1, 1000, 64 << 10, 100_001}).Draw(t, "times"))
	})
	files := rapid.OneOf(rapid.Just(map[string]string(nil)), rapid.MapOfN(rapid.StringN(1, 3, -1), content, 1, 3))
	rapid.Check(t, func(t *rapid.T) {
		var want spec.Recipe
		want.Files, want.FilesBase64, want.BundleBase64, want.ModuleBase64 = files.Draw(t, "files"), files.Draw(t, "encoded"), content.Draw(t, "bundle"), content.Draw(t, "module")
		for range rapid.IntRange(0, 2).Draw(t, "mounts") {
			want.Mounts = append(want.Mounts, spec.Mount{Files: files.Draw(t, "files"), FilesBase64: files.Draw(t, "encoded"), ArchiveBase64: content.Draw(t, "archive")})
		}
		id, err := AddSource(db.Gorm, server, want, spec.Recipe{}, 0)
		var row SourceRow
		if err != nil || db.Gorm.Take(&row, id).Error != nil {
			t.Fatal("it was not stored", err)
		}
		copied, err := CopySource(db.Gorm, row)
		if err != nil {
			t.Fatal(err)
		}
		lost := db.Gorm.Exec(`DELETE FROM server_source_pieces WHERE source_id = ? AND number = ?`, id, rapid.IntRange(0, 2).Draw(t, "lost")).RowsAffected
		if _, err := store.LoadRecipe(ctx, server.TenantID, id); (err != nil) != (lost > 0) {
			t.Fatalf("without %d pieces: %v", lost, err)
		}
		if got, err := store.LoadRecipe(ctx, server.TenantID, copied); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("it came back changed: %v", err)
		}
		if _, err := store.LoadRecipe(ctx, server.ID, copied); err == nil {
			t.Fatal("another tenant read it")
		}
	})
}

func FuzzStoredRecipe(f *testing.F) {
	f.Add([]byte(`{"files":{"a":"","b":""},"apart":[1,2,0,0]}`), "abc")
	f.Add([]byte(`{"mounts":[{}],"apart":[0,4,-1]}`), "abc")
	f.Add([]byte(`{"apart":[-1,4]}`), "abc")
	f.Fuzz(func(t *testing.T, document []byte, all string) {
		var stored storedRecipe
		if jsondoc.Decode(document, &stored) != nil {
			return
		}
		r, err := stored.fill(all)
		var joined strings.Builder
		if r.WithContents(func(content string) string { joined.WriteString(content); return "" }); err == nil && joined.String() != all {
			t.Errorf("%q became %q", all, &joined)
		}
	})
}
