package backend

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"sync"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
)

// maxGreetings bounds the kinds of client that one forecast has learned of.
const maxGreetings = 256

// forecast is what a new copy of one version would answer to a client's handshake and lists. It is
// what the build pinned, for a client like those that the build played. For any other it is learned
// from a copy that has had nothing else from its client.
//
// What it learns is only which revision is agreed and which of the pinned entries are listed, so no
// sandbox's words reach another's client. An answer that can't be put that way is never forecast.
type forecast struct {
	pins  *pins.Pins
	offer *pins.Offer

	mu sync.Mutex
	// misled has the methods for which a copy has contradicted the pins.
	misled  []string
	learned map[[sha256.Size]byte]map[string]answer // by all that the server knows of its client, and by method
}

type forecastKey struct {
	serverID string
	era      bridge.Era
}

// answer is a server's, to initialize or to a request for a list.
type answer struct {
	revision string
	entries  []json.RawMessage
	// refused says that the server has no such method, and unsteady that only a copy can answer.
	refused, unsteady bool
}

func (a answer) equal(list mcp.List, b answer) bool {
	return a.revision == b.revision && a.refused == b.refused && a.unsteady == b.unsteady && pins.SameEntries(list, a.entries, b.entries)
}

// forecastOf returns nil for a server whose copies may differ by more than their clients' greetings.
func (t *Tenant) forecastOf(route routes.Route, server bridge.Server) *forecast {
	// Where the pins are enforced, a tool that they lack is withheld. So they are never short of what a copy would show.
	if route.Pins == nil || !route.Pins.Speaks(server.Era) || !route.Enforces || route.Remote || route.HasData || len(route.Connected) > 0 {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	key := forecastKey{route.ServerID, server.Era}
	if f := t.forecasts[key]; f == nil || f.pins != route.Pins {
		t.forecasts[key] = &forecast{pins: route.Pins, offer: route.Pins.Offer(server.Era), learned: map[[sha256.Size]byte]map[string]answer{}}
	}
	return t.forecasts[key]
}

// answer reports false if only a copy can say. f may be nil.
func (f *forecast) answer(route routes.Route, server bridge.Server, peer bridge.Client, method string) (_ answer, known bool) {
	if f == nil {
		return answer{}, false
	}
	list, lists := mcp.ListOf(method)
	kind, reviewed := pins.PinnedLists[list]
	if !lists {
		kind, reviewed = pins.KindInstructions, true
	}
	// Resources are data, and may be fetched from elsewhere.
	if reviewed && route.Items.Outgrew(f.pins, route.Version, kind) || !reviewed && route.ReachesInternet && mcp.Declares(rawjson.Value(f.offer.Hello), list.Capability) {
		return answer{}, false
	}
	key := sha256.Sum256(server.Knows(peer))
	f.mu.Lock()
	a, learned := f.learned[key][method]
	misled := slices.Contains(f.misled, method)
	f.mu.Unlock()
	if learned || misled {
		return a, learned && !a.unsteady
	}
	return f.pinned(server, peer, method)
}

// pinned is answer by the pins alone.
func (f *forecast) pinned(server bridge.Server, peer bridge.Client, method string) (a answer, known bool) {
	if !server.IsOpenedAsUsual() {
		return a, false
	}
	list, lists := mcp.ListOf(method)
	if !lists {
		return answer{revision: bridge.Agreed(method, jsonrpc.NewResult(rawjson.Value(f.offer.Hello)))}, true
	}
	entries, pinned, exact := f.offer.List(list, server.Sees(peer))
	// Resources that differed between the build's copies may be random.
	_, varies := f.offer.Variants[pins.EveryCapability][list.Field]
	return answer{entries: entries}, pinned && exact && f.mayStand(list, entries) && (!varies || pins.PinnedLists[list] != "")
}

// mayStand is false for a server that has tools and lists none. It may yet add them, and its client has nothing to call.
func (f *forecast) mayStand(list mcp.List, entries []json.RawMessage) bool {
	return list != mcp.Tools || len(entries) > 0 || !mcp.Declares(rawjson.Value(f.offer.Hello), list.Capability)
}

// learn takes a new copy's answer.
func (f *forecast) learn(server bridge.Server, peer bridge.Client, method string, got answer) {
	list, _ := mcp.ListOf(method)
	pinned, known := f.pinned(server, peer, method)
	misled, key := known && !pinned.equal(list, got), sha256.Sum256(server.Knows(peer))
	f.mu.Lock()
	defer f.mu.Unlock()
	if misled && !slices.Contains(f.misled, method) {
		f.misled = append(f.misled, method)
	}
	if earlier, learned := f.learned[key][method]; learned && !earlier.equal(list, got) {
		got = answer{unsteady: true}
	}
	if f.learned[key] == nil {
		for other := range f.learned {
			if len(f.learned) >= maxGreetings {
				delete(f.learned, other)
			}
		}
		f.learned[key] = map[string]answer{}
	}
	f.learned[key][method] = got
}

// helloAnswer puts a result of initialize in the pins' terms.
func (f *forecast) helloAnswer(result rawjson.Value) answer {
	said := func(hello rawjson.Value) string {
		return string(pins.Meaning("", rawjson.Parse(hello).Without("protocolVersion").Value()))
	}
	revision := bridge.Agreed(mcp.Initialize, jsonrpc.NewResult(result))
	if !bridge.Handshake.Agrees(revision, nil) || said(mcp.Declare(result, f.offer.Undeclared)) != said(rawjson.Value(f.offer.Hello)) {
		return answer{unsteady: true}
	}
	return answer{revision: revision}
}

// listAnswer does so for a whole list.
func (f *forecast) listAnswer(list mcp.List, entries []rawjson.Value) (a answer) {
	kind, pinned := pins.PinnedLists[list], map[string]rawjson.Value{}
	for entry := range f.pins.Entries(list) {
		pinned[string(pins.Meaning(kind, entry))] = entry
	}
	for _, entry := range entries {
		same := pinned[string(pins.Meaning(kind, entry))]
		if same == nil {
			return answer{unsteady: true}
		}
		a.entries = append(a.entries, json.RawMessage(same))
	}
	a.unsteady = !f.mayStand(list, a.entries)
	return a
}
