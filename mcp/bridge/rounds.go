package bridge

import (
	"bytes"
	"crypto/rand"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
)

// The eras ask a client for input in opposite ways. With a handshake, the server
// sends a request while the client's stays open. Stateless, it ends the client's
// with an input_required result, and the client sends it again with the answers.
// Inputs turns the first into the second, and Round the second into the first.

const (
	// maxRounds bounds how often a stateless server may ask in one call.
	maxRounds = 64
	// maxInputs bounds what a server may ask for at once.
	maxInputs = 32
)

// AnswersInRounds reports whether a client can be asked only by ending one of its requests.
func (e Era) AnswersInRounds() bool { return e.stateless }

// Essence returns what stays the same in every round of a request.
func Essence(params rawjson.Object) rawjson.Value {
	return params.Without("_meta", "requestState", "inputResponses").Value()
}

// Continues reports whether a request is a later round, and of which state.
func Continues(params rawjson.Object) (state string, later bool) {
	return rawjson.Text(params.Get("requestState")), params.Get("requestState") != nil || params.Get("inputResponses") != nil
}

// ComesBack reports whether a reply makes the client send its request again, and with which state.
func (c Client) ComesBack(reply *jsonrpc.Message) (state string, again bool) {
	if !c.Era.stateless || reply == nil || !needsInput(reply) {
		return "", false
	}
	return rawjson.Text(rawjson.Get(reply.Result, "requestState")), true
}

func needsInput(reply *jsonrpc.Message) bool {
	return rawjson.Text(rawjson.Get(reply.Result, "resultType")) == "input_required"
}

// AsksForSampling looks in a result of the era, under every spelling that a client might read.
func (e Era) AsksForSampling(result rawjson.Value) bool {
	if !e.stateless || !bytes.Contains(result, []byte("/")) && !bytes.Contains(result, []byte(`\u`)) {
		return false
	}
	for _, member := range rawjson.Parse(result) {
		if !strings.EqualFold(member.Name, "inputRequests") {
			continue
		}
		for _, input := range rawjson.Parse(member.Value) {
			if slices.ContainsFunc(rawjson.Parse(input.Value), func(m rawjson.Member) bool {
				return strings.EqualFold(m.Name, "method") && mcp.IsSampling(rawjson.Text(m.Value))
			}) {
				return true
			}
		}
	}
	return false
}

// Inputs are a server's requests that wait for a client which answers in rounds. It is
// not safe for concurrent use.
type Inputs struct {
	count int
	open  map[string]*jsonrpc.Message // by key in inputRequests
}

// Resumes reports whether a request brings the answers to Inputs, and so is not for the server to run.
func (s Server) Resumes(c Client, params rawjson.Object) bool {
	return c.Era.stateless && !s.Era.stateless && params.Get("requestState") != nil
}

// Add keeps a request that the server made during one of the client's, or returns the
// reply to it. c is nil while the client is away.
func (in *Inputs) Add(m *jsonrpc.Message, during string, c *Client, maxBytes int) (refusal *jsonrpc.Message) {
	size := len(m.Raw)
	for _, other := range in.open {
		size += len(other.Raw)
	}
	switch {
	case !mcp.IsUse(during):
		return jsonrpc.Errorf(jsonrpc.CodeConnection, "The client is stateless, and can't be asked during %s.", during)
	case capabilityFor[m.Method] == "" || c != nil && !c.Takes(m.Method):
		return jsonrpc.Errorf(jsonrpc.CodeNoMethod, "The client does not support %s.", m.Method)
	case len(in.open) == maxInputs || size > maxBytes:
		return jsonrpc.Errorf(jsonrpc.CodeConnection, "The client has too many requests to answer.")
	case in.open == nil:
		in.open = map[string]*jsonrpc.Message{}
	}
	in.count++
	in.open["input-"+strconv.Itoa(in.count)] = m
	return nil
}

// Open returns the requests that have no answer.
func (in *Inputs) Open() []*jsonrpc.Message { return slices.Collect(maps.Values(in.open)) }

// Withdraw forgets the request whose id has the given jsonrpc.Identity.
func (in *Inputs) Withdraw(id string) {
	maps.DeleteFunc(in.open, func(_ string, m *jsonrpc.Message) bool { return jsonrpc.Identity(m.ID) == id })
}

// Ask returns the result that asks for them all, and the state that its retry brings. It
// returns nil if none is open.
func (in *Inputs) Ask() (result rawjson.Object, state string) {
	if len(in.open) == 0 {
		return nil, ""
	}
	var requests rawjson.Object
	for _, key := range slices.Sorted(maps.Keys(in.open)) {
		requests = requests.Set(rawjson.Quote(in.open[key].Method), key, "method").Set(rawjson.Parse(in.open[key].Params).Value(), key, "params")
	}
	state = rand.Text()
	return result.Set(rawjson.Quote("input_required"), "resultType").Set(requests.Value(), "inputRequests").Set(rawjson.Quote(state), "requestState"), state
}

// Answer takes a retry's params, and returns the replies that they hold for the server.
func (in *Inputs) Answer(params rawjson.Object) (replies []*jsonrpc.Message) {
	for _, response := range rawjson.Parse(params.Get("inputResponses")) {
		if asked := in.open[response.Name]; asked != nil {
			replies = append(replies, jsonrpc.NewResult(response.Value).For(asked.ID))
			delete(in.open, response.Name)
		}
	}
	return replies
}

// Round is what a server needs before it takes a request again, as requests to a client
// that knows no rounds. It is safe for concurrent use.
type Round struct {
	// Requests have the id Null.
	Requests []*jsonrpc.Message
	keys     []string

	mu      sync.Mutex
	params  rawjson.Object
	missing int
}

// NeedsRound reports whether a reply is one that a client of the era can't be given.
func (s Server) NeedsRound(client Era, reply *jsonrpc.Message) bool {
	return s.Era.stateless && !client.stateless && needsInput(reply)
}

// NewRound reads such a reply, the count'th to a request with these params. It returns the
// client's reply instead if that can't be asked.
func NewRound(c Client, params rawjson.Object, reply *jsonrpc.Message, count int) (_ *Round, refusal *jsonrpc.Message) {
	inputs := rawjson.Parse(rawjson.Get(reply.Result, "inputRequests"))
	if count > maxRounds || len(inputs) > maxInputs {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInternal, "The server may ask for %d inputs at once, and %d times in a call.", maxInputs, maxRounds)
	}
	r := &Round{params: params.Without("requestState", "inputResponses"), missing: len(inputs)}
	if state := rawjson.Get(reply.Result, "requestState"); state != nil {
		r.params = r.params.Set(state, "requestState")
	}
	for _, input := range inputs {
		method := rawjson.Text(rawjson.Get(input.Value, "method"))
		if capabilityFor[method] == "" || !c.Takes(method) {
			return nil, jsonrpc.Errorf(jsonrpc.CodeNoCapability, "The server needs %.100q, which this client does not support.", method)
		}
		asked := rawjson.Parse(rawjson.Get(input.Value, "params"))
		if rawjson.Text(asked.Get("mode")) == "url" && asked.Get("elicitationId") == nil {
			asked = asked.Set(rawjson.Quote(rand.Text()), "elicitationId") // The stateless revision dropped it.
		}
		r.Requests, r.keys = append(r.Requests, jsonrpc.NewRequest(jsonrpc.Null, method, asked.Value())), append(r.keys, input.Name)
	}
	return r, nil
}

// Answer takes the client's result for one of Requests, and reports whether that was the last.
func (r *Round) Answer(i int, result rawjson.Value) (last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.params = r.params.Set(result, "inputResponses", r.keys[i])
	r.missing--
	return r.missing == 0
}

// Params are those with which the request is sent again.
func (r *Round) Params() rawjson.Object {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.params
}
