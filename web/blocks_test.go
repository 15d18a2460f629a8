package web

import (
	"net/http"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
)

func TestABlockSaysWhatItStopped(t *testing.T) {
	f := newFixture(t)
	operator := f.operator()
	_, api, _ := f.owner("acme")
	api.do(http.MethodPost, "/api/v1/servers", `{"name":"pad","source":{"type":"npm","package":"left-pad","version":"1.3.0"}}`).want(202)
	harness.Until(t, "the package is locked", func() bool { return strings.Contains(operator.get("/operator/inventory").Body.String(), "left-pad") })
	block := func(spec string) reply {
		return operator.get(operator.post("/operator/block", "package", spec).want(303).Header().Get("Location"))
	}
	for _, mistyped := range []string{"left-pda", "left-pad@1.3.1", "pypi:left-pad"} {
		block(mistyped).want(200, "nothing has stopped", "Did you mean <code>npm:left-pad@1.3.0</code>").lacks("have stopped")
	}
	block("unheard-of").want(200, "nothing has stopped").lacks("have stopped")
	block("left-pad").want(200, "Its servers have stopped", "It stops acme/pad").lacks("nothing has stopped")
}
