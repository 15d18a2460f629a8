package sandbox

import (
	"context"
	"crypto/sha256"
	"net"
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

// IsEmpty reports whether it has no rule of any kind.
func (e Egress) IsEmpty() bool {
	return len(e.Allow)+len(e.Block)+len(e.Registries)+len(e.Credentials) == 0
}

// Credential is a brokered secret, without its value.
type Credential struct {
	Secret      string `json:"secret"`
	Placeholder string `json:"placeholder"`
	// Former are placeholders that a sandbox may have been given earlier.
	Former []string `json:"former,omitempty"`
	// Hosts are the rules for where the value may be sent, and Places the parts of a request
	// that may hold it, in the syntax of internal/place. With none, those are its headers and its query.
	Hosts  []string `json:"hosts"`
	Places []string `json:"places,omitempty"`
	// Renews says that the value is an access token, which can be replaced when its host refuses it.
	Renews bool `json:"renews,omitempty"`
	// AWS says that it has no value to swap in. A request that is signed with the placeholder as its key is signed again.
	AWS bool `json:"aws,omitempty"`
}

// Placeholders returns all that stand for the value.
func (c Credential) Placeholders() []string { return append([]string{c.Placeholder}, c.Former...) }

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

// Asker is for whom a brokered secret is used. The front knows that of each sandbox, and never takes a worker's word for it.
type Asker struct {
	Tenant string
	// Server is a name, and Key an ID. User is a person or a subject. Each is "" for a sandbox that
	// is not for just one, such as a spare.
	Server, Key, User string
}

// Rejection is a host's 401 to a request that had an access token.
type Rejection struct {
	// Digest is the token's SHA-256.
	Digest [sha256.Size]byte
	// Invalid says that the host blamed the token (RFC 6750, section 3.1).
	Invalid bool
}

// AWSRequest is all that a SigV4 signature covers. Path and Query are escaped, as they are sent.
type AWSRequest struct {
	Service, Region           string
	Method, Host, Path, Query string
	Header                    map[string][]string
	// Payload is the body's SHA-256 in hex, or the word that stands for it, such as UNSIGNED-PAYLOAD.
	Payload string
}

// IsS3 reports whether it is signed by S3's rules, under which a path is escaped only once.
func (r AWSRequest) IsS3() bool {
	return r.Service == "s3" || r.Service == "s3express" || r.Service == "s3-outposts" || r.Service == "s3-object-lambda"
}

// AWSSignature is good for one request. It holds no key.
type AWSSignature struct {
	// Query replaces the request's, and the next three are headers.
	Query, Authorization, Date, Token string
	KeyID                             string
}

// Secrets is where the runtime gets values, each time that it needs one.
type Secrets interface {
	// Brokered returns the value to send to target, a host:port. It fails if the
	// secret is not for that host.
	Brokered(ctx context.Context, by Asker, name, target string) (string, error)
	// Sent returns the values of a brokered secret that a host may have been sent.
	Sent(ctx context.Context, by Asker, name string) ([]string, error)
	// Rejected reports whether Brokered may now have another value than the one that a host refused.
	Rejected(ctx context.Context, by Asker, name string, how Rejection) (renews bool)
	// Sign signs a request to target with the asker's AWS session. It fails if the secret is not for that host.
	Sign(ctx context.Context, by Asker, name, target string, request AWSRequest) (AWSSignature, error)
	// Exposed returns a value that a server may read. It fails for a brokered secret.
	Exposed(ctx context.Context, tenant, name string) (string, error)
	// Certify returns a short-lived certificate for a host, signed by the tenant's CA. Both it
	// and the public key are in DER.
	Certify(ctx context.Context, tenant, host string, publicKey []byte) ([]byte, error)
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

// Explain says why a host was refused, and who can change that.
func (r Refusal) Explain() string { return refusalWords[r] }

var refusalWords = map[Refusal]string{
	NotAllowed:         "No rule allowed it. An admin can allow it on the server's page in the dashboard.",
	BlockListed:        "It is on the server's block list, which an admin can edit on its Network page.",
	OperatorBlocked:    "The operator blocks it for every tenant, so no admin can allow it.",
	PrivateAddress:     "Its address is private. Only the operator can open it to this tenant.",
	ReservedAddress:    "Its address is link-local or a metadata service, which nothing can allow.",
	NameMismatch:       "The server named it on a connection to another host.",
	Unreadable:         "The request was malformed, so its host could not be checked.",
	TooManyConnections: "The sandbox had too many connections open.",
}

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

// SecretsFor is Secrets for one asker.
type SecretsFor struct {
	All Secrets
	Asker
}

// Brokered is that of Secrets.
func (t SecretsFor) Brokered(ctx context.Context, name, target string) (string, error) {
	return t.All.Brokered(ctx, t.Asker, name, target)
}

// Sent is that of Secrets.
func (t SecretsFor) Sent(ctx context.Context, name string) ([]string, error) {
	return t.All.Sent(ctx, t.Asker, name)
}

// Rejected is that of Secrets.
func (t SecretsFor) Rejected(ctx context.Context, name string, how Rejection) bool {
	return t.All.Rejected(ctx, t.Asker, name, how)
}

// Sign is that of Secrets.
func (t SecretsFor) Sign(ctx context.Context, name, target string, request AWSRequest) (AWSSignature, error) {
	return t.All.Sign(ctx, t.Asker, name, target, request)
}

// Certify is that of Secrets, for a host:port.
func (t SecretsFor) Certify(ctx context.Context, target string, publicKey []byte) ([]byte, error) {
	host, _, err := net.SplitHostPort(target)
	if err != nil {
		return nil, err
	}
	return t.All.Certify(ctx, t.Tenant, host, publicKey)
}
