package cluster

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestABodyIsPassedOnWholeAfterAFailedAttempt(t *testing.T) {
	owner := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}))
	defer owner.Close()
	dead := httptest.NewServer(nil)
	dead.Close()
	f := &Front{proxy: owner.Client().Transport}
	pass := func(r *http.Request, to *httptest.Server) (*httptest.ResponseRecorder, bool) {
		reply := httptest.NewRecorder()
		return reply, f.passOn(reply, r, newPeer(to.Listener.Addr().String()), "01", 0)
	}
	for _, size := range []int{0, 1, smallBody, smallBody + 1} {
		body := strings.Repeat("x", size)
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/mcp", strings.NewReader(body))
		if _, sent := pass(r, dead); sent {
			t.Errorf("%d bytes count as sent to a front that is dead", size)
		}
		if reply, sent := pass(r, owner); !sent || reply.Code != http.StatusOK || reply.Body.String() != body {
			t.Errorf("of %d bytes, %d came back, with status %d", size, reply.Body.Len(), reply.Code)
		}
	}
	cut := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/mcp", strings.NewReader("half"))
	cut.ContentLength *= 2
	if reply, sent := pass(cut, owner); !sent || reply.Code != http.StatusBadRequest {
		t.Errorf("a body that was cut short got %d %s", reply.Code, reply.Body)
	}
}
