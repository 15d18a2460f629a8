package upstream

import (
	"context"
	"errors"
	"net"
	"net/http"

	"bulkhead/internal/fault"
	"bulkhead/runtime/egress/broker"
	"bulkhead/runtime/guest"
)

// MCPPortRefusal is the format, with the port, of why that port has no preview.
const MCPPortRefusal = "Port %d is where the server speaks MCP. A preview of it would go around the policy."

// DialPreview connects to a port of its sandbox other than the one that it speaks MCP
// on, which for an older version may be one that is published now.
func (u *Conn) DialPreview(ctx context.Context, port uint16) (net.Conn, error) {
	if u.box == nil || port == u.endpoint.Port {
		return nil, fault.New(fault.Forbidden, "port_not_published", MCPPortRefusal, port)
	}
	conn, err := u.box.DialPort(ctx, port)
	if refusal, ok := errors.AsType[guest.Refusal](err); ok {
		return nil, fault.New(fault.Invalid, "refused_by_sandbox", "The sandbox says: %s.", refusal)
	}
	if err != nil || u.Hidden() == nil {
		return conn, err
	}
	return maskedConn{conn, u}, nil
}

// maskedConn leads to a sandbox that holds exposed secrets.
type maskedConn struct {
	net.Conn
	upstream *Conn
}

// Mask wraps the transport that uses the connection, so that no response holds those secrets.
func (c maskedConn) Mask(base http.RoundTripper) http.RoundTripper {
	return broker.Hiding(base, c.upstream.Hidden(), c.upstream.decoders())
}
