package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"bulkhead/internal/contain"
	"bulkhead/internal/fault"
	"bulkhead/internal/seal"
	"bulkhead/internal/shard"
	"bulkhead/runtime/rpc"
)

// replyPoll is how often an asker looks for its reply.
const replyPoll = 50 * time.Millisecond

// Errands is how a front or a command asks something of whichever front has a shard. An errand waits in
// the database until it is done, so it outlasts both. It is done twice if its front dies just then.
type Errands struct {
	DB  *pgxpool.Pool
	Key seal.Key
}

// Errand is the name of a kind, and the types of its request and its reply.
type Errand[Request, Reply any] string

type outcome[Reply any] struct {
	Reply   Reply
	Failure *rpc.Failure
}

func errandLabel(to shard.Shard, kind string) string {
	return fmt.Sprintf("the errand %q of shard %s", kind, to)
}

// Send returns once the errand is sure to be done.
func (kind Errand[Request, Reply]) Send(ctx context.Context, e Errands, to shard.Shard, request Request) (id int64, _ error) {
	encoded, err := json.Marshal(request)
	if err == nil {
		err = e.DB.QueryRow(ctx, `WITH old AS (DELETE FROM errands WHERE reply IS NOT NULL AND created_at < now() - interval '1 day')
			INSERT INTO errands (shard, kind, sealed) VALUES ($1, $2, $3) RETURNING id`, to, kind, e.Key.Seal(errandLabel(to, string(kind)), encoded)).Scan(&id)
	}
	return id, err
}

// Ask is Send that waits for the reply. If ctx ends first, the errand is still done.
func (kind Errand[Request, Reply]) Ask(ctx context.Context, e Errands, to shard.Shard, request Request) (Reply, error) {
	var out outcome[Reply]
	var sealed []byte
	id, err := kind.Send(ctx, e, to, request)
	for err == nil && sealed == nil {
		time.Sleep(replyPoll)
		if err = e.DB.QueryRow(ctx, `DELETE FROM errands WHERE id = $1 AND reply IS NOT NULL RETURNING reply`, id).Scan(&sealed); errors.Is(err, pgx.ErrNoRows) {
			err = nil
		}
	}
	if err != nil && id != 0 && ctx.Err() != nil {
		return out.Reply, fault.New(fault.Unavailable, "shard_unavailable", "The front that has some of the tenants has not answered. It does its part when it can.").Because(err)
	}
	if err == nil {
		sealed, err = e.Key.Open(fmt.Sprint("the reply to errand ", id), sealed)
	}
	if err == nil {
		err = json.Unmarshal(sealed, &out)
	}
	return out.Reply, cmp.Or(err, out.Failure.Err())
}

// AskEach asks some shards at once, and returns their replies in order.
func (kind Errand[Request, Reply]) AskEach(ctx context.Context, e Errands, shards []shard.Shard, request Request) ([]Reply, error) {
	replies := make([]Reply, len(shards))
	var asking errgroup.Group
	for i, to := range shards {
		asking.Go(func() (err error) {
			replies[i], err = kind.Ask(ctx, e, to, request)
			return err
		})
	}
	return replies, asking.Wait()
}

// Handlers implements Running's Do.
type Handlers map[string]func(context.Context, []byte) (any, error)

// Handle adds the kind to handlers.
func (kind Errand[Request, Reply]) Handle(handlers Handlers, do func(context.Context, Request) (Reply, error)) {
	handlers[string(kind)] = func(ctx context.Context, encoded []byte) (any, error) {
		var request Request
		if err := json.Unmarshal(encoded, &request); err != nil {
			return nil, err
		}
		return do(ctx, request)
	}
}

// Do runs an errand.
func (h Handlers) Do(ctx context.Context, kind string, request []byte) (reply any, err error) {
	defer contain.Panic(func(cause error) { err = cause })
	if h[kind] == nil {
		return nil, fault.New(fault.Unavailable, "shard_unavailable", "A front of an earlier release has some of the tenants. Try again when the upgrade is over.")
	}
	return h[kind](ctx, request)
}

// errandRunner is a shard's errands that are under way.
type errandRunner struct {
	// looking is held while new ones are looked for, and for good once the shard stops.
	looking sync.Mutex
	working sync.WaitGroup
	// begun is guarded by looking.
	begun map[int64]bool
}

func (r *errandRunner) close() {
	r.looking.Lock()
	r.working.Wait()
}

// runErrands begins each that waits, in the background.
func (l *Lease) runErrands() {
	l.front.mu.Lock()
	running, r := l.running, &l.errands
	l.front.mu.Unlock()
	if running == nil || !r.looking.TryLock() {
		return
	}
	go func() {
		defer r.looking.Unlock()
		var id int64
		var kind string
		var sealed []byte
		waiting := map[int64]bool{}
		rows, _ := l.DB.Pool.Query(l.ctx, `SELECT id, kind, sealed FROM errands WHERE shard = $1 AND reply IS NULL ORDER BY id`, l.Shard)
		_, err := pgx.ForEachRow(rows, []any{&id, &kind, &sealed}, func() error {
			if waiting[id] = true; !r.begun[id] {
				id, kind, sealed := id, kind, slices.Clone(sealed)
				r.working.Go(func() { l.runErrand(running, id, kind, sealed) })
			}
			return nil
		})
		if err != nil {
			maps.Copy(waiting, r.begun)
		}
		r.begun = waiting
	}()
}

func (l *Lease) runErrand(running Running, id int64, kind string, sealed []byte) {
	var out outcome[any]
	key := l.front.cfg.Key
	request, err := key.Open(errandLabel(l.Shard, kind), sealed)
	if err == nil {
		out.Reply, err = running.Do(l.ctx, kind, request)
	}
	if err != nil && l.ctx.Err() != nil { // The next front does it.
		return
	}
	out.Failure = rpc.FailureOf(err)
	encoded, _ := json.Marshal(out) // Plain data.
	for {
		ctx, cancel := context.WithTimeout(context.Background(), queryPatience)
		if err = l.Disk.Keep(); err == nil {
			_, err = l.DB.Pool.Exec(ctx, `UPDATE errands SET reply = $2 WHERE id = $1`, id, key.Seal(fmt.Sprint("the reply to errand ", id), encoded))
		}
		if cancel(); err == nil || l.ctx.Err() != nil {
			return
		}
		time.Sleep(lookEvery)
	}
}
