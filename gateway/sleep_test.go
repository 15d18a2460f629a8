package gateway_test

import (
	"fmt"
	"strings"
	"testing"

	"bulkhead/e2e/probe"
	"bulkhead/gateway"
)

func (s *stack) patch(t *testing.T, server, patch string) {
	must(s.servers.Editor.Patch(t.Context(), s.tenant.ID, server, []byte(patch)))
}

func testSleepAndWake(t *testing.T, s *stack) {
	def := probe.Features("drowsy", probe.Handshake, "session")
	def.Timeouts.SleepSeconds, def.Env["VARIES"] = 1, "1"
	s.add(t, def)
	c := s.client(t).at(def.Name)
	p := c.peer(newest)
	silent := p.watching("note://a")
	p.is(p.tool("count", "{}"), "1")
	p.tool("pause", "{}")
	s.until(t, def.Name, 0, 1)

	t.Log("What the gateway can answer wakes nothing.")
	p.ask("ping", "{}", `"result"`)
	p.lacks(p.ask("tools/list", "{}", `"count"`, "longlong"), "rooted")
	rooted := c.peer(stateless)
	rooted.capabilities, rooted.label = `{"roots":{}}`, "rooted"
	rooted.ask("tools/list", "{}", "rooted", `"cacheScope":"private"`)
	s.expect(t, def.Name, 0, 1)

	p.is(p.tool("count", "{}"), "2")
	p.contains(silent.event(), "notifications/paused", "🙂漢")
	p.tool("touch", `{"uri":"note://a"}`)
	p.contains(silent.event(), "note://a")

	t.Log("A list that has changed is the server's to answer.")
	p.tool("grow", "{}")
	s.until(t, def.Name, 0, 1)
	p.ask("tools/list", "{}", `"nextCursor":"10"`)
	p.ask("tools/list", `{"cursor":"10"}`, "grown")

	t.Log("Sleeping state goes with its key, its server and its time.")
	revoked := c.fresh(t, s)
	revoked.peer(stateless).tool("count", "{}")
	s.until(t, def.Name, 0, 2)
	if err := s.config.Tenants.RevokeKey(c.ctx, s.tenant.ID, must(s.config.Tenants.Authenticate(c.ctx, revoked.key)).Key.ID); err != nil {
		t.Fatal(err)
	}
	s.until(t, def.Name, 0, 1)
	s.patch(t, def.Name, `{"timeouts":{"idle_seconds":1}}`)
	s.until(t, def.Name, 0, 0)
	p.expect(p.send("ping", "{}"), 404)
	s.patch(t, def.Name, `{"timeouts":{"idle_seconds":null}}`)
	c.peer(newest)
	s.until(t, def.Name, 0, 1)
	if err := s.servers.Editor.Delete(c.ctx, s.tenant.ID, def.Name); err != nil {
		t.Fatal(err)
	}
	s.until(t, def.Name, 0, 0)
	s.untilNothingSleeps(t)
}

func testSessionsThatAreNeverClosed(t *testing.T, s *stack) {
	def := probe.Features("leaky", probe.Handshake, "session")
	s.add(t, def)
	c := s.client(t, func(config *gateway.Config) { config.MaxSessionsPerKey, config.MaxAwakePerKey = 8, 2 }).at("")
	// Each opens and lists, as clients do when they start, and one in ten calls.
	var working []peer
	for i := range 200 {
		p := c.peer(newest)
		p.ask("tools/list", "{}", "leaky__count")
		if i%10 == 0 {
			p.is(p.tool("leaky__count", "{}"), "1")
			working = append(working, p)
		}
		if running, asleep := s.states(def.Name); running > 2 || running+asleep > 8 {
			t.Fatalf("after %d sessions, %d sandboxes run and %d sleep", i+1, running, asleep)
		}
	}
	c.expect(working[0].send("ping", "{}"), 404)
	for range 3 {
		working = append(working, c.at(def.Name).peer(newest))
	}
	asleep := working[len(working)-3]
	if _, count := s.states(def.Name); count == 0 {
		t.Error("no sandbox slept to make room")
	}
	asleep.is(asleep.tool("count", "{}"), "1")

	t.Log("A sandbox that is at work makes room for no other.")
	for i, p := range working[len(working)-2:] {
		p.holding(fmt.Sprint(i))
	}
	c.expect(c.at(def.Name).do(post, initialize(newest)), 429, "too_many_sandboxes")
	for _, p := range working[len(working)-2:] {
		if !strings.Contains(p.tool("release", "{}"), "1") {
			t.Error("a call in flight was lost")
		}
	}
	s.patch(t, def.Name, `{"timeouts":{"idle_seconds":1}}`)
	s.until(t, def.Name, 0, 0)
	s.untilNothingSleeps(t)
}
