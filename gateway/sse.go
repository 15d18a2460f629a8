package gateway

import "net/http"

// sseParameter carries the session's id in the address that an HTTP+SSE client
// posts to. The id is of no use without the key.
const sseParameter = "session"

// serveSSE is the stream of the HTTP+SSE transport, which carries all that a
// server sends and lasts as long as its session.
func (g *Gateway) serveSSE(w http.ResponseWriter, r *http.Request, from caller) error {
	s, id, err := from.openSession(overSSE)
	if err != nil {
		return err
	}
	defer s.end("The client closed its stream.")
	events, _ := s.resume("")
	out := g.newResponder(w)
	out.startEvents()
	out.write([]byte("event: endpoint\ndata: " + r.URL.EscapedPath() + "?" + sseParameter + "=" + id + "\n\n"))
	s.pump(r.Context(), events, out, out.event)
	return nil
}

func (g *Gateway) postSSE(w http.ResponseWriter, r *http.Request, from caller) error {
	s, err := from.findSession(r.URL.Query().Get(sseParameter), overSSE)
	if err != nil {
		return err
	}
	body, err := g.readPost(w, r, from)
	if err != nil {
		return err
	}
	defer body.release()
	for _, m := range body.messages {
		s.forward(r.Context(), from, body, m, s.listener)
	}
	w.WriteHeader(http.StatusAccepted)
	return nil
}
