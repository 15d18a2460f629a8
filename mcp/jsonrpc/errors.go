package jsonrpc

import (
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
)

// Errorf returns an error of Bulkhead's own, whose id is Null.
func Errorf(code int, format string, args ...any) *Message {
	return compose(Null, "", "error", fmt.Appendf(nil, `{"code":%d,"message":%s}`, code, []byte(rawjson.Quote(fmt.Sprintf(format, args...)))))
}

// Unavailable is the error of a request whose session or server has ended for a reason.
func Unavailable(reason string) *Message { return Errorf(CodeConnection, "%s", reason) }

// Cancelled is the error of a request that its client gave up.
func Cancelled() *Message { return Errorf(CodeCancelled, "The request was cancelled.") }

// FromError says as much of err as a caller may see.
func FromError(err error) *Message {
	m := Unavailable(fault.From(err).Message)
	m.Cause = err
	return m
}

// WithData returns an error with details for a program.
func (m *Message) WithData(data jsontext.Value) *Message {
	return m.WithBody(rawjson.Set(m.Error, data, "data"))
}

// Rejection refuses an HTTP request, with a JSON-RPC error as the response's body.
type Rejection struct {
	Status   int
	Code     int
	Text     string
	ID, Data jsontext.Value
}

// Reject returns a Rejection with the status 400.
func Reject(code int, format string, args ...any) *Rejection {
	return &Rejection{Status: http.StatusBadRequest, Code: code, Text: fmt.Sprintf(format, args...)}
}

func (r *Rejection) Error() string { return r.Text }

// Reply is the response's body.
func (r *Rejection) Reply() *Message {
	reply := Errorf(r.Code, "%s", r.Text)
	if r.Data != nil {
		reply = reply.WithData(r.Data)
	}
	if r.ID != nil {
		reply = reply.For(r.ID)
	}
	return reply
}
