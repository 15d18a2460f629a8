package bridge

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bulkhead/internal/inorder"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
)

func params(text string) rawjson.Object { return rawjson.Parse(rawjson.Value(text)) }

func contains(t *testing.T, text []byte, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if absent, negated := strings.CutPrefix(part, "!"); strings.Contains(string(text), absent) == negated {
			t.Errorf("%s: want %s", text, part)
		}
	}
}

var (
	older = Client{Revision: "2025-06-18"}.Greeted(rawjson.Value(`{"capabilities":{"elicitation":{},"tasks":{}},"clientInfo":{"name":"old"}}`))
	newer = Client{Era: Stateless}.In(params(`{"_meta":{"io.modelcontextprotocol/clientCapabilities":{"elicitation":{}}}}`))
)

func only(era Era) func(Era) bool { return func(asked Era) bool { return asked == era } }

func TestAnEraIsStoredAsABool(t *testing.T) {
	type stored struct {
		Era Era `json:"stateless,omitzero"`
	}
	for text, era := range inorder.Map(map[string]Era{`{}`: Handshake, `{"stateless":true}`: Stateless}) {
		var read stored
		written, _ := json.Marshal(stored{era})
		if err := json.Unmarshal([]byte(text), &read); err != nil || read.Era != era || string(written) != text {
			t.Errorf("%s was read as %v, and written as %s: %v", text, read, written, err)
		}
	}
}

func TestAHandshakeComesFirstAndOnce(t *testing.T) {
	hello, call := jsonrpc.NewRequest(jsonrpc.Null, mcp.Initialize, jsonrpc.Empty), jsonrpc.NewRequest(jsonrpc.Null, mcp.CallTool, jsonrpc.Empty)
	greeted, refusal := Client{}.Admit(hello)
	if refusal != nil || greeted.Ready() {
		t.Fatalf("initialize got %v, and left %+v", refusal, greeted)
	}
	_, early := greeted.Admit(call)
	_, twice := greeted.Admit(hello)
	contains(t, early.Raw, "Send initialize first")
	contains(t, twice.Raw, "already initialized")
	greeted.Revision = Agreed(mcp.Initialize, jsonrpc.NewResult(jsonrpc.Empty))
	for _, c := range []Client{greeted, newer} {
		if _, refusal := c.Admit(call); refusal != nil {
			t.Errorf("%s was refused a call: %s", c.Revision, refusal.Raw)
		}
	}
	contains(t, newer.CheckMethod(mcp.Ping).Raw, "2026-07-28 has no method")
}

func TestAServerIsGreetedForItsAudience(t *testing.T) {
	both := func(Era) bool { return true }
	if s := Meet(older, mcp.Initialize, both, OneClient); !s.Verbatim || s.Era != Handshake || Meet(newer, mcp.CallTool, both, OneClient).Era != Stateless {
		t.Errorf("a server of both eras doesn't speak its client's: %+v", s)
	}
	contains(t, Meet(older, mcp.Initialize, both, Everyone).Greeting, `"bulkhead"`, "!old", "!tasks")
	contains(t, Meet(older, mcp.CallTool, both, OneRequest).Greeting, `"old"`, "2025-06-18")
	contains(t, Meet(newer, mcp.CallTool, only(Handshake), SomeClients).Greeting, `"sampling"`)
	contains(t, Meet(newer, mcp.CallTool, only(Handshake), OneClient).Greeting, "!sampling")
}

func TestRequestsAndRepliesCrossTheEras(t *testing.T) {
	first, second := Meet(newer, mcp.CallTool, only(Handshake), Everyone), Meet(older, mcp.CallTool, only(Stateless), Everyone)
	described := params(`{"name":"a","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","own":1}}`)
	plain, _ := first.Request(newer, described)
	contains(t, plain.Value(), `"own":1`, "!protocolVersion")
	filled, _ := second.Request(older, params(`{"name":"a"}`))
	contains(t, filled.Value(), "2026-07-28", `"old"`, "!tasks")
	if _, differs := second.Request(newer, described); differs {
		t.Error("a request was edited within its era")
	}
	info := func() rawjson.Value { return OwnInfo }
	contains(t, first.Reply(newer, mcp.Tools.Method, jsonrpc.NewResult(jsonrpc.Empty), info).Raw, `"complete"`, `"cacheScope":"private"`, `"bulkhead"`)
	contains(t, first.Reply(newer, mcp.ReadResource, jsonrpc.Errorf(jsonrpc.CodeNoResource, "none"), info).Raw, "-32602")
}

func TestInputIsAskedForInEitherWay(t *testing.T) {
	var inputs Inputs
	contains(t, inputs.Add(jsonrpc.NewRequest(rawjson.Value("6"), "roots/list", jsonrpc.Empty), mcp.CallTool, &newer, 1000).Raw, "does not support")
	if refusal := inputs.Add(jsonrpc.NewRequest(rawjson.Value("7"), "elicitation/create", rawjson.Value(`{"message":"sure?"}`)), mcp.CallTool, &newer, 1000); refusal != nil {
		t.Fatal(refusal.ErrorText())
	}
	result, state := inputs.Ask()
	reply := jsonrpc.NewResult(result.Value())

	// What a stateless client is told is what a stateless server would say, so it can be turned back.
	round, refusal := NewRound(older, params(`{"name":"a"}`), reply, 1)
	if refusal != nil || len(round.Requests) != 1 || !round.Answer(0, rawjson.Value(`{"action":"accept"}`)) {
		t.Fatalf("%s became %+v, %v", reply.Raw, round, refusal)
	}
	contains(t, round.Requests[0].Raw, "elicitation/create", "sure?")
	if brought, later := Continues(round.Params()); !later || brought != state || string(Essence(round.Params())) != `{"name":"a"}` {
		t.Errorf("the retry is %s", round.Params().Value())
	}
	contains(t, inputs.Answer(round.Params())[0].Raw, `"id":7`, `"result":{"action":"accept"}`)
	_, refusal = NewRound(older, nil, reply, maxRounds+1)
	contains(t, refusal.Raw, "64 times")
}

// recorder is a server that refuses to watch "bad".
type recorder struct {
	watch *Watch
	ids   int
	got   []string
}

func (r *recorder) NextID() string {
	r.ids++
	return fmt.Sprint(r.ids)
}

func (r *recorder) Capabilities() rawjson.Value {
	return rawjson.Value(`{"tools":{"listChanged":true}}`)
}

func (r *recorder) Request(_ context.Context, method string, params rawjson.Value) *jsonrpc.Message {
	if r.got = append(r.got, method+string(params)); strings.Contains(string(params), "bad") {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "no")
	}
	return jsonrpc.NewResult(jsonrpc.Empty)
}

func (r *recorder) Tell(m *jsonrpc.Message) {
	if r.got = append(r.got, string(m.Raw)); strings.Contains(string(m.Raw), "bad") {
		r.watch.Replied(r, string(m.ID))
	}
}

func TestAWatchKeepsWhatItsServerAccepts(t *testing.T) {
	for _, era := range []Era{Handshake, Stateless} {
		synctest.Test(t, func(t *testing.T) {
			server := &recorder{watch: Server{Era: era}.Watch(Watched{})}
			sync := func(uris ...string) map[string]*jsonrpc.Message {
				return server.watch.Sync(t.Context(), time.Minute, server, func() []string { return uris })
			}
			if refusals := sync("good"); len(refusals) > 0 {
				t.Errorf("%v: %v", era, refusals)
			}
			if refusals := sync("good", "bad"); len(refusals) != 1 || refusals["bad"] == nil || fmt.Sprint(server.watch.State().Subscribed) != "[good]" {
				t.Errorf("%v: refused %v, and watches %v", era, refusals, server.watch.State())
			}
			if era == Handshake {
				return
			}
			time.Sleep(2 * listenPatience)
			server.got = nil
			server.watch.Replied(server, server.watch.State().ListenID)
			contains(t, []byte(strings.Join(server.got, "")), mcp.Listen, "good", "toolsListChanged")
		})
	}
}
