package build

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/upstream"
	"bulkhead/servers/install"
	"bulkhead/servers/pins"
	"bulkhead/servers/provenance"
)

// Inspection is what a build learned about a version. The server wrote most of
// it, so it is shown only as text.
type Inspection struct {
	// SnapshotTaken is SnapshotAfterStart or SnapshotBeforeStart.
	SnapshotTaken string `json:"snapshot_taken,omitempty"`
	// SnapshotReason says why SnapshotAuto took the snapshot before the start or partway
	// through it, in words that follow "because".
	SnapshotReason string `json:"snapshot_reason,omitempty"`

	// Provenance is nil for a source that can have none.
	Provenance *provenance.Record `json:"provenance,omitempty"`

	ServerInfo      ServerInfo        `json:"server_info,omitzero"`
	ProtocolVersion string            `json:"protocol_version,omitempty"`
	Instructions    string            `json:"instructions,omitempty"`
	Tools           []Tool            `json:"tools"`
	Prompts         []json.RawMessage `json:"prompts,omitempty"`
	Resources       []json.RawMessage `json:"resources,omitempty"`
}

// ServerInfo is what a server calls itself.
type ServerInfo struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// Tool is one of a server's tools. Its field names are MCP's.
type Tool struct {
	Name         string          `json:"name"`
	Title        string          `json:"title,omitempty"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"inputSchema,omitempty"`
	OutputSchema json.RawMessage `json:"outputSchema,omitempty"`
	Annotations  json.RawMessage `json:"annotations,omitempty"`

	// These two are Bulkhead's, whatever the server says.
	RunsCode bool `json:"runs_code,omitempty"`
	Withheld bool `json:"withheld,omitempty"`
}

const (
	// exitGrace is how long after its stdout closes a server's exit is awaited,
	// because the exit is the better explanation.
	exitGrace = 2 * time.Second
	// probeGrace is added to the time that a server took over its handshake, as
	// the wait for server/discover, which an older server may never answer.
	probeGrace = 2 * time.Second

	// toolsGrace replaces probeGrace as the wait for undeclared lists, if the tools are among them.
	toolsGrace = 10 * time.Second

	allCapabilities = `{"elicitation":{"form":{},"url":{}},"roots":{"listChanged":true},"sampling":{"context":{},"tools":{}},` +
		`"tasks":{"list":{},"cancel":{},"requests":{"elicitation":{"create":{}},"sampling":{"createMessage":{}}}},` +
		`"extensions":{"io.modelcontextprotocol/tasks":{},"io.modelcontextprotocol/ui":{"mimeTypes":["text/html;profile=mcp-app"]}}}`
)

// inspector asks a version what it offers. Each conversation gets a new copy: a
// server takes one handshake, and an older one may exit when it is probed.
type inspector struct {
	launch func(context.Context) (*upstream.Conn, error)
	// start bounds the wait for a copy's first answer, and limit the rest of its conversation.
	start, limit time.Duration
	log          *Log
}

func (s *Builder) inspector(t sandbox.Template, log *Log, launch func(context.Context) (*upstream.Conn, error)) inspector {
	return inspector{launch, t.StartLimit(s.AnswerTimeout), s.AnswerTimeout, log}
}

// question is what one conversation is to find out.
type question struct {
	era bridge.Era
	// capabilities are the client's, as JSON, and undeclared those that the server is taken to have.
	capabilities string
	undeclared   []string
}

// description is what is read of the result of initialize or server/discover.
type description struct {
	ProtocolVersion   string
	SupportedVersions []string
	Instructions      string
	ServerInfo        ServerInfo
	Meta              struct {
		ServerInfo ServerInfo `json:"io.modelcontextprotocol/serverInfo"`
	} `json:"_meta"`
}

func (n inspector) inspect(ctx context.Context) (Inspection, *pins.Pins, error) {
	var pinned pins.Pins
	began := time.Now()
	handshake, refused, err := n.meet(ctx, bridge.Handshake, n.start)
	if err != nil && !refused {
		return Inspection{}, nil, err
	}
	patience := n.start
	if err == nil {
		patience = min(patience, 2*time.Since(began)+probeGrace)
	}
	stateless, _, probeErr := n.meet(ctx, bridge.Stateless, patience)
	if _, servers := errors.AsType[*install.Failure](probeErr); probeErr != nil && !servers {
		return Inspection{}, nil, probeErr
	}
	if handshake == nil && stateless == nil {
		return Inspection{}, nil, err
	}
	pinned.Handshake, pinned.Stateless = handshake, stateless
	if err := errors.Join(n.vary(ctx, bridge.Handshake, handshake), n.vary(ctx, bridge.Stateless, stateless)); err != nil {
		return Inspection{}, nil, err
	}
	found, err := summarize(&pinned)
	return found, &pinned, err
}

// meet returns what the server offers in an era, the lists that it doesn't declare included.
func (n inspector) meet(ctx context.Context, era bridge.Era, patience time.Duration) (_ *pins.Offer, refused bool, err error) {
	q := question{era: era, capabilities: "{}"}
	offer, refused, err := n.converse(ctx, q, patience, &q.undeclared)
	if len(q.undeclared) == 0 {
		return offer, refused, err
	}
	n.log.Step("The server has %s that it doesn't declare, so clients are told of them in its name", strings.Join(q.undeclared, " and "))
	return n.converse(ctx, q, n.start, nil)
}

// vary finds out whether the lists depend on the client, and then how.
func (n inspector) vary(ctx context.Context, era bridge.Era, offer *pins.Offer) error {
	if offer == nil {
		return nil
	}
	try := func(name, capabilities string) (differs bool, err error) {
		variant, _, err := n.converse(ctx, question{era, capabilities, offer.Undeclared}, n.start, nil)
		if failure, servers := errors.AsType[*install.Failure](err); servers {
			n.log.Step("The lists for a client with %s capabilities are not pinned. %s", name, failure.Reason)
			variant, err = &pins.Offer{}, nil
		}
		return err == nil && offer.AddVariant(name, variant.Lists), err
	}
	if differs, err := try(pins.EveryCapability, allCapabilities); !differs {
		return err
	}
	n.log.Step("The lists depend on the client's capabilities, so each combination is asked")
	for combination := 1; combination < 1<<len(pins.ListShapers); combination++ {
		var names []string
		for i, name := range pins.ListShapers {
			if combination&(1<<i) != 0 {
				names = append(names, name)
			}
		}
		if _, err := try(strings.Join(names, " "), `{"`+strings.Join(names, `":{},"`)+`":{}}`); err != nil {
			return err
		}
	}
	return nil
}

// converse holds one conversation, whose first answer may take patience. refused says that the server turned
// down the opening request, and so may belong to the other era. If undeclared is not nil, it is filled in.
func (n inspector) converse(parent context.Context, q question, patience time.Duration, undeclared *[]string) (_ *pins.Offer, refused bool, err error) {
	box, err := n.launch(parent)
	if err != nil {
		return nil, false, err
	}
	defer box.Destroy()
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	deadline := time.AfterFunc(patience, cancel)
	defer deadline.Stop()
	// Nothing else unblocks a read or a write on the copy's stdio.
	defer context.AfterFunc(ctx, box.Destroy)()

	v := newInterview(box.Stdio(), n.log, box.Hidden())
	var started time.Time
	offer, err := v.offer(q, func() {
		started = time.Now()
		deadline.Reset(n.limit)
	})
	if err == nil && undeclared != nil {
		grace := probeGrace
		if !mcp.Declares(rawjson.Value(offer.Hello), mcp.Tools.Capability) {
			grace = toolsGrace
		}
		deadline.Reset(min(n.limit, 2*time.Since(started)+grace))
		*undeclared = v.undeclared(rawjson.Value(offer.Hello))
	}
	_, refused = errors.AsType[*refusal](err)
	switch {
	case err == nil || parent.Err() != nil:
		return offer, false, err
	case ctx.Err() != nil && started.IsZero():
		reason := fmt.Sprintf("The server did not answer %s within %v. If it is slow to start, raise timeouts.start_seconds. Otherwise check that it speaks MCP over the transport that its definition names.", v.stage, patience)
		return nil, false, &install.Failure{Reason: reason, Stderr: box.Stderr()}
	case ctx.Err() != nil:
		return nil, false, &install.Failure{Reason: fmt.Sprintf("The server started, and then did not answer %s within %v.", v.stage, n.limit), Stderr: box.Stderr()}
	case !refused:
		select {
		case <-box.Done():
			return nil, false, &install.Failure{Reason: fmt.Sprintf("%s It had not answered %s.", box.Reason(), v.stage), Stderr: box.Stderr()}
		case <-time.After(exitGrace):
		}
	}
	return nil, refused && v.lastID == 1, &install.Failure{Reason: fmt.Sprintf("The server failed at %s: %.1000v.", v.stage, err), Stderr: box.Stderr()}
}

// offer calls started once the server has described itself.
func (v *interview) offer(q question, started func()) (*pins.Offer, error) {
	hello, err := v.hello(q.era, json.RawMessage(q.capabilities))
	if err != nil {
		return nil, err
	}
	started()
	hello = json.RawMessage(mcp.Declare(rawjson.Value(hello), q.undeclared))
	var described description
	if err := json.Unmarshal(hello, &described); err != nil {
		return nil, err
	}
	if !q.era.Agrees(described.ProtocolVersion, described.SupportedVersions) {
		return nil, &refusal{Message: fmt.Sprintf("it answered with the unsupported MCP revision %.32q", described.ProtocolVersion)}
	}
	lists, err := v.lists(rawjson.Value(hello))
	if err != nil {
		return nil, err
	}
	return &pins.Offer{Hello: hello, Undeclared: q.undeclared, Lists: lists}, nil
}

// summarize returns what people are shown of the pins.
func summarize(pins *pins.Pins) (Inspection, error) {
	offer := cmp.Or(pins.Handshake, pins.Stateless)
	var described description
	_ = json.Unmarshal(offer.Hello, &described) // It has been read once already.
	info := cmp.Or(described.ServerInfo, described.Meta.ServerInfo)
	found := Inspection{
		ServerInfo:      ServerInfo{plaintext.Head(info.Name, 256), plaintext.Head(info.Version, 256)},
		ProtocolVersion: described.ProtocolVersion, Instructions: described.Instructions, Tools: []Tool{},
		Prompts: offer.Lists[mcp.Prompts.Field], Resources: offer.Lists[mcp.Resources.Field],
	}
	if pins.Stateless != nil {
		found.ProtocolVersion = bridge.Stateless.Revision()
	}
	for _, entry := range offer.Lists[mcp.Tools.Field] {
		var tool Tool
		if err := json.Unmarshal(entry, &tool); err != nil {
			return found, install.Failf("The server failed at tools/list: %v.", err)
		}
		found.Tools = append(found.Tools, tool)
	}
	return found, nil
}
