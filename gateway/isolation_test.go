package gateway_test

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/internal/rawjson"
)

func testIsolationModes(t *testing.T, s *stack) {
	// The callers: two sessions of a key, its stateless requests without a label and
	// with one, and another key's session. Each calls twice.
	for isolation, want := range inorder.Map(map[string]string{
		"call": "1 1 1 1 1 1 1 1 1 1", "session": "1 2 1 2 1 2 1 2 1 2", "key": "1 2 3 4 5 6 7 8 1 2", "tenant": "1 2 3 4 5 6 7 8 9 10",
	}) {
		t.Run(isolation, func(t *testing.T) {
			server := s.features(t, probe.Handshake, isolation)
			c := s.client(t).at(server)
			labelled := c.peer(stateless)
			labelled.label = "mine"
			var counts []string
			for _, p := range []peer{c.peer(newest), c.peer("2025-03-26"), c.peer(stateless), labelled, c.fresh(t, s).peer(newest)} {
				counts = append(counts, p.tool("count", "{}"), p.tool("count", "{}"))
			}
			labelled.is(strings.Join(counts, " "), want)
			if seen := labelled.tool("received", "{}"); strings.Count(seen, `"initialize"`) != 1 || strings.Count(seen, "notifications/initialized") != 1 {
				t.Errorf("the server did not see one handshake:\n%s", seen)
			}
			labelled.contains(labelled.elicit("ask"), "accept,decline")
			if isolation == "call" {
				s.until(t, server, 0, 0)
			}
		})
	}
}

func testFiftyFirstCalls(t *testing.T, s *stack) {
	server := s.features(t, probe.Handshake, "key")
	c := s.client(t).at(server)
	counts := make([]int, 50)
	var peers []peer
	for i := range counts {
		peers = append(peers, c.peer([]string{newest, stateless}[i%2]))
	}
	s.expect(t, server, 0, 0)
	var calling sync.WaitGroup
	for i, p := range peers {
		calling.Go(func() { counts[i], _ = strconv.Atoi(p.tool("count", "{}")) })
	}
	calling.Wait()
	if slices.Sort(counts); counts[0] != 1 || len(slices.Compact(counts)) != 50 {
		t.Errorf("the callers counted %v", counts)
	}
	s.expect(t, server, 1, 0)
}

func testSharingCrossesNothing(t *testing.T, s *stack) {
	pairs(t, s, "tenant", func(t *testing.T, c *client, revision, server string) {
		a, b := c.peer(revision), c.fresh(t, s).peer(newest)
		asks := strings.HasPrefix(server, probe.Handshake)

		// Alone, a caller gets the server's logs and questions.
		const log = `{"name":"log","arguments":{"level":"error"},"_meta":{"io.modelcontextprotocol/logLevel":"info"}}`
		a.contains(a.send("tools/call", log).event(), "logged at error")
		a.contains(a.elicit("ask"), "accept,decline")

		aHeld, bHeld := a.holding("a's"), b.holding("b's")
		a.lacks(a.send("tools/call", log).text(), "logged")
		if asks {
			a.contains(a.tool("ask", `{"label":"private"}`), "can't tell which")
		} else {
			a.contains(a.elicit("ask"), "accept,decline")
		}
		b.expect(b.do(post, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":2}}`), 202)
		b.tool("release", "{}")
		a.contains(aHeld.event(), `"id":1`, `"text":"a's"`)
		b.contains(bHeld.event(), `"id":1`, `"text":"b's"`)

		// Only the session that was asked can answer.
		asked := b.send("tools/call", callOf("ask", `{"label":"b's"}`))
		question, intruder := asked.event(), c.peer(newest)
		intruder.expect(intruder.do(post, answer(question, "forged")), 202)
		b.expect(b.do(post, answer(question, "accept")), 202)
		b.expect(b.do(post, answer(asked.event(), "accept")), 202)
		b.contains(asked.event(), "accept,accept")

		aChanges, bChanges := a.watching("note://a"), b.watching("note://b")
		intruder.ask("resources/unsubscribe", `{"uri":"note://a"}`, `"result"`)
		for _, uri := range []string{"note://a", "note://b"} {
			b.is(b.tool("touch", `{"uri":"`+uri+`"}`), "true")
		}
		b.tool("grow", "{}")
		for uri, changes := range inorder.Map(map[string]reply{"note://a": aChanges, "note://b": bChanges}) {
			a.contains(changes.event(), uri)
			a.contains(changes.event(), "list_changed")
		}

		if a.stateless != asks {
			result := field(a.ask("tools/call", `{"name":"task","task":{}}`), "result")
			id := string(rawjson.Get(result, "taskId")) + string(rawjson.Get(result, "task", "taskId"))
			a.ask("tasks/get", `{"taskId":`+id+`}`, "completed")
			b.ask("tasks/get", `{"taskId":`+id+`}`, "There is no task")
			b.ask("tasks/get", `{"TaskId":`+id+`}`, "must be spelled")
			if asks {
				a.ask("tasks/list", "{}", `"taskId":`+id)
				b.ask("tasks/list", "{}", `"tasks":[]`)
			}
		}
	})
}

func testSharedServerIsReplaced(t *testing.T, s *stack) {
	def := probe.Features("upgraded", probe.Handshake, "key")
	s.add(t, def)
	p := s.client(t).at(def.Name).peer(newest)
	changes := p.watching("note://a")
	p.is(p.tool("count", "{}")+p.tool("count", "{}"), "12")

	t.Log("A session outlives the sandbox that it shares, and keeps its subscriptions.")
	s.stopAll()
	p.is(p.tool("count", "{}"), "1")
	harness.Until(t, "the new sandbox is subscribed", func() bool { return p.tool("touch", `{"uri":"note://a"}`) == "true" })
	p.contains(changes.event(), "note://a")

	must(s.servers.Editor.Patch(p.ctx, s.tenant.ID, def.Name, []byte(`{"env":{"NEW":"1"}}`)))
	p.contains(changes.event(), "tools/list_changed")
	p.is(p.tool("count", "{}"), "1")
	s.until(t, def.Name, 1, 0)
}
