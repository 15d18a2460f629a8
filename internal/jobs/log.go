package jobs

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// repeatAfter is how long a message of River's is kept out of the log once it has been there.
const repeatAfter = time.Minute

// quietLog keeps River's routine messages out of the operator's log, and its repeats too. While the
// database is away, each queue of each shard would complain every second.
type quietLog struct {
	slog.Handler
	recent *sync.Map
}

func (quietLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (q quietLog) Handle(ctx context.Context, record slog.Record) error {
	if _, repeated := q.recent.LoadOrStore(record.Message, nil); repeated {
		return nil
	}
	time.AfterFunc(repeatAfter, func() { q.recent.Delete(record.Message) })
	return q.Handler.Handle(ctx, record)
}
