package session

import (
	"context"
	"crypto/ed25519"
	"slices"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/mcp/signed"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
)

// signer signs one list of tools as its client is shown it. It leaves out those that are not accepted,
// which a server that only reports its changes may list. Nil signs nothing.
type signer struct {
	key ed25519.PrivateKey
	// unaccepted has those of a combined list, by the names that they have there.
	unaccepted []string
}

// signerFor returns nil unless the request asks for a signature.
func (c *call) signerFor(ctx context.Context) (_ *signer, refusal *jsonrpc.Message) {
	if c.m.Method != mcp.Tools.Method || c.Header.Get(signed.Header) == "" {
		return nil, nil
	}
	key, err := c.session.table.config.ToolKey(ctx, c.session.table.tenantID)
	if err != nil {
		return nil, jsonrpc.FromError(err)
	}
	return &signer{key: key}, nil
}

func accepted(route routes.Route, tool rawjson.Value) bool {
	return route.Items.Accepts(pins.NewItem(pins.KindTool, tool).Digest)
}

// note takes a server's tool, and the name that a combined list gives it.
func (s *signer) note(route routes.Route, tool rawjson.Value, name string) {
	if s != nil && !accepted(route, tool) {
		s.unaccepted = append(s.unaccepted, name)
	}
}

func (s *signer) sign(to Caller, reply *jsonrpc.Message) *jsonrpc.Message {
	if reply == nil || reply.Result == nil {
		return reply
	}
	result, subject := rawjson.Parse(reply.Result), to.Grant.Tenant.Slug
	tools := slices.DeleteFunc(rawjson.Elements(result.Get(mcp.Tools.Field)), func(tool rawjson.Value) bool {
		return slices.Contains(s.unaccepted, mcp.Tools.NameOf(tool)) || !to.Combined && !accepted(to.Route, tool)
	})
	if to.Toolset != nil {
		subject += "/toolsets/" + to.Toolset.Name
	} else if !to.Combined {
		subject += "/" + to.Route.Name
	}
	signature, err := signed.Sign(s.key, subject, tools)
	if err != nil {
		return jsonrpc.FromError(err)
	}
	return reply.WithBody(result.Set(rawjson.Quote(signature), "_meta", signed.Meta).Value())
}
