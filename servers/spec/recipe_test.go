package spec

import (
	"fmt"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/servers/install"
)

func TestAnEditKeepsWhatItDidNotTouch(t *testing.T) {
	original := func() Recipe {
		return Recipe{Source{Type: SourceNPM, Package: "p"}, Build{Apt: []string{"jq"}}, []Mount{{Path: "/a", Git: &Repository{URL: "https://a.test"}}}}
	}
	for want, edit := range inorder.Map(map[string]func(*Recipe){
		`"1" 1 1 [system own]`: func(r *Recipe) { r.Mounts[0].Path = "/b" },
		`"1" 1 0 [system own]`: func(r *Recipe) { r.Mounts[0].Git.Ref = "v2" },
		`"1" 1 1 [system]`:     func(r *Recipe) { r.Build.Run = []string{"true"} },
		`"1" 0 1 []`:           func(r *Recipe) { r.Build.Apt = nil },
		`"" 1 1 [system]`:      func(r *Recipe) { r.Version = "2" },
	}) {
		edited := original()
		edit(&edited)
		lock, installed := edited.Inherit(original(),
			install.Lock{Version: "1", System: []install.Package{{Name: "jq"}}, Git: []install.Checkout{{URL: "https://a.test"}}},
			install.Result{SystemLayer: "system", Layer: "own", MountsLayer: "mounts"})
		if got := fmt.Sprintf("%q %d %d %v", lock.Version, len(lock.System), len(lock.Git), installed.Layers()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
