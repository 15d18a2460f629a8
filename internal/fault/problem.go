package fault

import (
	"encoding/json"
	"math"
	"net/http"
	"strconv"
)

// ProblemType is the media type of a Problem.
const ProblemType = "application/problem+json"

// Problem is an RFC 9457 problem document.
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Code   string `json:"code"`
	Field  string `json:"field,omitempty"`
}

// Problem is the part of e that a caller may see.
func (e *Error) Problem() Problem {
	status := e.Kind.Status()
	return Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: e.Message, Code: e.Code, Field: e.Field}
}

// Headers are the response headers that go with e's problem document.
func (e *Error) Headers() map[string]string {
	headers := map[string]string{"Content-Type": ProblemType, "X-Content-Type-Options": "nosniff"}
	if e.RetryAfter > 0 {
		headers["Retry-After"] = strconv.Itoa(int(math.Ceil(e.RetryAfter.Seconds())))
	}
	if e.Kind == Unauthenticated {
		headers["WWW-Authenticate"] = `Bearer realm="bulkhead"`
	}
	return headers
}

// Write answers a request with err's problem document.
func Write(w http.ResponseWriter, err error) {
	e := From(err)
	for name, value := range e.Headers() {
		// The caller may have a fuller challenge.
		if name != "WWW-Authenticate" || w.Header().Get(name) == "" {
			w.Header().Set(name, value)
		}
	}
	w.WriteHeader(e.Kind.Status())
	_ = json.NewEncoder(w).Encode(e.Problem()) // A failed write means that the caller has left.
}
