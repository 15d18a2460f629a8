package sandbox

import (
	"context"
	"crypto/tls"
	"time"
)

// Egress is what a sandbox may reach. The zero value reaches nothing.
type Egress struct {
	// Allow and Block are rules in the syntax of internal/netrule. Block wins.
	Allow []string `json:"allow,omitempty"`
	Block []string `json:"block,omitempty"`
	// Registries are the operator's package registries, as host:port. They may
	// resolve to private addresses, as a company's mirror does.
	Registries []string `json:"registries,omitempty"`
	// Credentials are the secrets that the proxy adds. They allow nothing by themselves.
	Credentials []Credential `json:"credentials,omitempty"`
}

// Credential is a brokered secret, without its value.
type Credential struct {
	Secret      string `json:"secret"`
	Placeholder string `json:"placeholder"`
	// Hosts are the rules for where the value may be sent.
	Hosts []string `json:"hosts"`
}

// Exposure hands a secret's value to a server as it starts, in one of three ways.
type Exposure struct {
	Secret string `json:"secret"`
	// Env is a variable to set.
	Env string `json:"env,omitempty"`
	// Arg is text to replace wherever it is in the arguments.
	Arg string `json:"arg,omitempty"`
	// File is a path in the guest to write.
	File string `json:"file,omitempty"`
}

// Secrets is where the runtime gets values, each time that it needs one.
type Secrets interface {
	// Brokered returns the value to send to target, a host:port. It fails if the
	// secret is not for that host.
	Brokered(ctx context.Context, tenant, name, target string) (string, error)
	// Sent returns the values of a brokered secret that a host may have been sent.
	Sent(ctx context.Context, tenant, name string) ([]string, error)
	// Exposed returns a value that a server may read. It fails for a brokered secret.
	Exposed(ctx context.Context, tenant, name string) (string, error)
	// Authority returns the tenant's CA, with its Leaf set.
	Authority(ctx context.Context, tenant string) (tls.Certificate, error)
}

// Refusal is why a connection was not let through. These are stored and in the API.
type Refusal string

// The refusals.
const (
	NotAllowed         Refusal = "not_allowed"
	BlockListed        Refusal = "block_list"
	OperatorBlocked    Refusal = "operator_block"
	PrivateAddress     Refusal = "private_address"
	ReservedAddress    Refusal = "reserved_address"
	NameMismatch       Refusal = "name_mismatch"
	Unreadable         Refusal = "unreadable"
	TooManyConnections Refusal = "too_many_connections"
)

// EgressEvent is what happened between a sandbox and one target since the last
// event about them. Its numbers add up.
type EgressEvent struct {
	Tenant, Owner, Sandbox string
	At                     time.Time
	// Target is host:port.
	Target string
	// Refusal is empty for allowed traffic.
	Refusal Refusal
	// Connections is 1 for an attempt, and 0 for more bytes on an open connection.
	Connections int64
	// Failed is 1 if an allowed host could not be reached.
	Failed         int64
	Sent, Received int64
}
