// Package rpc carries calls between Bulkhead's processes: ConnectRPC on a Unix socket, or over
// mutual TLS between hosts, with plain Go values as JSON.
//
// A call behaves as a function's would. Its error keeps its kind and its message. When its
// context ends, the handler's does too, and the caller still gets what the handler returns,
// so that nothing is made that the caller doesn't hear of.
//
// The values are JSON because that needs no generated code, and lets a newer front command an older worker.
package rpc

import (
	"encoding/json"
	"errors"
	"math"
	"time"

	"connectrpc.com/connect"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
)

// maxMessageBytes bounds a message. The largest is a front's whole list of pools.
const maxMessageBytes = 256 << 20

var options = connect.WithOptions(connect.WithCodec(codec{}), connect.WithReadMaxBytes(maxMessageBytes), connect.WithCompressMinBytes(math.MaxInt))

// codec ignores the fields that it doesn't know, so two releases can talk.
type codec struct{}

func (codec) Name() string                       { return "json" }
func (codec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (codec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

type request[T any] struct {
	// ID names the call, in case it is cancelled.
	ID      string `json:",omitempty"`
	Session string `json:",omitempty"`
	Value   T
}

type reply[T any] struct {
	Value   T
	Failure *Failure `json:",omitempty"`
	// Mark is what Server.Enter's leave returned.
	Mark uint64 `json:",omitempty"`
}

// None is a request or a reply that says nothing.
type None struct{}

// Failure is an error on its way to another process.
type Failure struct {
	Ended      *sandbox.Ended `json:",omitempty"`
	Kind       fault.Kind     `json:",omitempty"`
	Code       string         `json:",omitempty"`
	Message    string         `json:",omitempty"`
	RetryAfter time.Duration  `json:",omitempty"`
	Cause      string         `json:",omitempty"`
}

// FailureOf returns nil for nil.
func FailureOf(err error) *Failure {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*fault.Error](err); ok {
		f := &Failure{Kind: known.Kind, Code: known.Code, Message: known.Message, RetryAfter: known.RetryAfter}
		if known.Cause != nil {
			f.Cause = known.Cause.Error()
		}
		return f
	}
	if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		return &Failure{Ended: ended}
	}
	return &Failure{Cause: err.Error()}
}

// Err is the reverse of FailureOf.
func (f *Failure) Err() error {
	switch {
	case f == nil:
		return nil
	case f.Ended != nil:
		return f.Ended
	case f.Code == "":
		return errors.New(f.Cause)
	}
	known := &fault.Error{Kind: f.Kind, Code: f.Code, Message: f.Message, RetryAfter: f.RetryAfter}
	if f.Cause != "" {
		known.Cause = errors.New(f.Cause)
	}
	return known
}
