// Package requestid carries a request's id from the front door to the log.
package requestid

import (
	"context"
	"log/slog"
)

// Header holds the id in a reply, and in a request from a trusted proxy.
const Header = "X-Request-Id"

type key struct{}

// With returns a context that has the id.
func With(ctx context.Context, id string) context.Context { return context.WithValue(ctx, key{}, id) }

// Logged adds request_id to each record that is logged with a request's context.
func Logged(next slog.Handler) slog.Handler { return handler{next} }

type handler struct{ slog.Handler }

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	if id, ok := ctx.Value(key{}).(string); ok {
		record = record.Clone()
		record.AddAttrs(slog.String("request_id", id))
	}
	return h.Handler.Handle(ctx, record)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs)}
}

func (h handler) WithGroup(name string) slog.Handler { return handler{h.Handler.WithGroup(name)} }
