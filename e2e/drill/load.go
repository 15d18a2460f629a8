package drill

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
)

// mostClients is the most that one team has.
const mostClients = 3

// load is clients that call until it is stopped, and connect again when their session is lost.
type load struct {
	// clients starts with that of the data folder.
	clients []*client
	stopped atomic.Bool
	running sync.WaitGroup
}

type client struct {
	team         *Team
	server, tool string
	// check sees each reply.
	check   func(id, reply string)
	answers atomic.Int64

	failures []error
	pause    time.Duration
}

func (d *Drill) startLoad() *load {
	l := &load{clients: []*client{{team: d.Teams[1], server: "notes", tool: "count", check: func(_, reply string) {
		count, _ := strconv.Atoi(reply)
		if count <= d.counted {
			d.T.Errorf("the data folder counts %q after %d", reply, d.counted)
		}
		d.counted = count
	}}}}
	for _, tm := range d.Teams {
		for range mostClients - 1 {
			l.clients = append(l.clients, &client{team: tm, server: "work", tool: "work", check: func(id, reply string) {
				if tm.books.Answered(id); reply != id {
					d.T.Errorf("call %s got %q", id, reply)
				}
			}})
		}
	}
	for i, c := range l.clients {
		l.running.Go(func() { l.run(d, c, fmt.Sprint(d.Round, "-", i)) })
	}
	d.T.Cleanup(func() { l.stop() })
	return l
}

func (l *load) run(d *Drill, c *client, name string) {
	var session *mcp.ClientSession
	for n, answeredAt := 0, time.Now(); !l.stopped.Load(); n++ {
		id := fmt.Sprint(name, "-", n)
		ctx, cancel := context.WithTimeout(d.T.Context(), harness.FaultPatience)
		var reply string
		var err error
		if session == nil {
			session, err = instance.Connect(ctx, c.team.MCPURL(c.server), c.team.Key, instance.Revision, nil)
		}
		if err == nil {
			reply, err = instance.Call(ctx, session, c.tool, map[string]any{"id": id})
		}
		if cancel(); err == nil {
			if c.check(id, withoutNotice(reply, d.harm)); c.answers.Add(1) > 1 {
				c.pause = max(c.pause, time.Since(answeredAt))
			}
			answeredAt = time.Now()
			time.Sleep(50 * time.Millisecond)
			continue
		}
		if c.failures = append(c.failures, fmt.Errorf("call %s: %w", id, err)); errors.Is(err, context.DeadlineExceeded) {
			d.T.Errorf("call %s hung: %v", id, err)
		}
		if session != nil && (errors.Is(err, mcp.ErrConnectionClosed) || errors.Is(err, mcp.ErrSessionMissing)) {
			_, session = session.Close(), nil
		}
		time.Sleep(250 * time.Millisecond)
	}
	if session != nil {
		_ = session.Close() // It may have ended.
	}
}

// awaitAnswers returns once each client has had three more.
func (d *Drill) awaitAnswers(clients []*client) {
	d.T.Helper()
	var goals []int64
	for _, c := range clients {
		goals = append(goals, c.answers.Load()+3)
	}
	for i, c := range clients {
		if instance.Until(d.Context(), func() (bool, error) { return c.answers.Load() >= goals[i], nil }) != nil {
			d.load.stop()
			d.Must(fmt.Errorf("a client of %s's %s gets no answers: %v", c.team.Slug, c.server, c.failures[max(0, len(c.failures)-3):]))
		}
	}
}

// stop returns all failures, and the longest that a client but the data folder's went without an answer.
func (l *load) stop() (failures []error, pause time.Duration) {
	l.stopped.Store(true)
	l.running.Wait()
	for i, c := range l.clients {
		if failures = append(failures, c.failures...); i > 0 {
			pause = max(pause, c.pause)
		}
	}
	return failures, pause
}
