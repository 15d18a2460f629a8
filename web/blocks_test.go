package web

import (
	"net/http"
	"testing"
)

func TestABlockSaysWhatItStopped(t *testing.T) {
	f := newFixture(t)
	operator := f.operator()
	_, api, _ := f.owner("acme")
	api.do(http.MethodPost, "/api/v1/servers", `{"name":"pad","source":{"type":"npm","package":"left-pad","version":"1.3.0"}}`).want(202)
	// No build runs here, and only a package that one has locked is in the inventory.
	must(t, f.db.Gorm.Exec(`UPDATE server_sources SET lock = ?`, []byte(`{"version":"1.3.0"}`)).Error)
	block := func(spec string) reply {
		return operator.get(operator.post("/operator/block", "package", spec).want(303).Header().Get("Location"))
	}
	for _, mistyped := range []string{"left-pda", "left-pad@1.3.1", "pypi:left-pad"} {
		block(mistyped).want(200, "nothing has stopped", "Did you mean <code>npm:left-pad@1.3.0</code>").lacks("have stopped")
	}
	block("unheard-of").want(200, "nothing has stopped").lacks("have stopped")
	block("left-pad").want(200, "Its servers have stopped", "It stops acme/pad").lacks("nothing has stopped")
}
