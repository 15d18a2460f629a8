package gateway

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/policy/marks"
)

// A caller counts on what its sandbox remembers. So each caller has a mark with the
// sandbox that last served it, and is told when the next reply comes from another.

const (
	// metaReset is where a reply says, for a program, what its text says for a model.
	metaReset = "bulkhead/reset"
	// resetMemory is how long a caller is remembered after its sandbox would have expired.
	resetMemory = 30 * 24 * time.Hour
	// maxRemembered bounds a tenant's callers that have marks. Keys always do.
	maxRemembered = 100_000
	// reasonPatience bounds the one query for why the earlier sandbox ended.
	reasonPatience = time.Second
)

// tellReset adds to a reply that its sandbox is not the one that the caller knew.
func (c *call) tellReset(j *job, reply *message) *message {
	s, p := c.session, j.process
	// A bound session ends with its sandbox, which its client can't miss.
	if reply == nil || p.entry() == nil || p.single || s.bound.Load() || !isAudited(c.m.method) || p.life.Err() != nil {
		return reply
	}
	// A model reads only a tool's content or an error, so the rest don't use up the news.
	read := func() bool {
		return reply.failure != nil || c.m.method == methodCall && rawjson.Get(reply.result, "content").Kind() == '['
	}
	owners := []string{s.name}
	if p.scope.Session == "" {
		owners = append(owners, s.keyID) // A key's state goes on from one session to the next.
	}
	book, now, current, earlier := c.space.marks, time.Now(), p.entry().ID(), ""
	for _, owner := range owners {
		known := book.Get(owner, p.scope.ServerID, now)
		replaced := known.Note != "" && known.Note != current
		if replaced {
			earlier = known.Note
		}
		until := now.Add(c.route.IdleTimeout + resetMemory)
		if replaced && !read() || known.Note == current && until.Sub(known.Until) < 24*time.Hour {
			continue
		}
		if own, all := book.Count(owner, now); own > 0 || all < maxRemembered || owner == s.keyID {
			book.Put(owner, p.scope.ServerID, marks.Mark{Until: until, Note: current}, now)
		}
	}
	if earlier == "" {
		return reply
	}
	ctx, cancel := context.WithTimeout(p.life, reasonPatience)
	defer cancel()
	reason, _ := c.space.config.Sandboxes.EndReason(ctx, c.space.tenantID, earlier) // The news stands without it.
	reason = cmp.Or(reason, "The earlier one no longer serves this caller.")
	if reply.result.Kind() == '{' {
		about := rawjson.Object{}.Set(rawjson.Quote(p.server), "server").Set(rawjson.Quote(reason), "reason")
		reply = reply.withBody(rawjson.Set(reply.result, about.Value(), "_meta", metaReset))
	}
	if !read() {
		return reply
	}
	return reply.withNote(fmt.Sprintf("Bulkhead gave this call to a new sandbox of server %q. %s What the server held in memory or in files is gone, except for its data folder if it has one.", p.server, reason))
}
