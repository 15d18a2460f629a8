package audit

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"

	"bulkhead/internal/plaintext"
	"bulkhead/tenants"
)

// Kind is what a record is about.
type Kind string

// The kinds.
const (
	Call   Kind = "call"
	Egress Kind = "egress"
	Change Kind = "change"
)

// Who acted. The operator acts from the host's command line.
const (
	ByKey      = "key"
	ByPerson   = "person"
	ByOperator = "operator"
	ByServer   = "server"
)

// The decisions. Approved and Rejected are a person's, and Expired is nobody's.
// Pending is a call that ended while its approval was still open.
const (
	Allow    = "allow"
	Deny     = "deny"
	Approved = "approved"
	Rejected = "rejected"
	Expired  = "expired"
	Pending  = "pending"
)

// The outcomes of a call. ToolError is a result with isError, Failed is a JSON-RPC
// error, Refused is a call that Bulkhead kept from its server or its caller, and
// Unknown is one that the end of Bulkhead's process cut short.
const (
	OK        = "ok"
	ToolError = "tool_error"
	Failed    = "failed"
	Cancelled = "cancelled"
	Refused   = "refused"
	Unknown   = "unknown"
)

// DeleteTenant is the Method of the change that ends a tenant's chain, after which
// its records are not missed.
const DeleteTenant = "delete-tenant"

// These are the Methods of what an identity provider does to a person, whichever request of SCIM's said so.
const (
	Deactivate = "scim deactivate"
	Reactivate = "scim reactivate"
)

const (
	// maxTextBytes bounds each field but the arguments and the groups.
	maxTextBytes = 2 << 10
	// maxGroupsBytes bounds the names of a record's groups together.
	maxGroupsBytes = 16 << 10
)

// Record is one event. Its JSON is the API's and the journal's, and so a stored format.
type Record struct {
	TenantID string `json:"-"`
	// Seq counts a tenant's records from 1. The trail sets it, At and MAC.
	Seq  int64     `json:"seq"`
	At   time.Time `json:"at"`
	Kind Kind      `json:"kind"`

	ActorType string `json:"actor_type"`
	ActorID   string `json:"actor_id,omitempty"`
	// Actor is a key's name, or a person's address.
	Actor string `json:"actor,omitempty"`
	// Person is the address of the one whose key it is, if it is anyone's.
	Person string `json:"person,omitempty"`
	// Subject is the application's end user whom the token is for.
	Subject string `json:"subject,omitempty"`
	// Groups are the person's at the time, as the identity provider last named them.
	Groups []string `json:"groups,omitempty"`

	Server  string `json:"server,omitempty"`
	Version int    `json:"version,omitempty"`
	// Sandbox, of a call, is the one that it was sent to. A call with none reached no server.
	Sandbox string `json:"sandbox,omitempty"`
	// Continues says that the request only brought a running call the answers that it had asked for.
	Continues bool `json:"continues,omitempty"`
	// Method is a call's MCP method, or a change's route or command.
	Method string `json:"method,omitempty"`
	// Action is the Method in words, unless that is tools/call. A search sets it, and it is not stored.
	Action string `json:"action,omitempty"`
	// Tool is a call's tool, prompt or resource, or the destination of denied egress.
	Tool string `json:"tool,omitempty"`
	// Args must already be redacted.
	Args json.RawMessage `json:"args,omitempty"`
	// ArgsBytes is the arguments' size if the trail had to shorten them, and otherwise 0.
	ArgsBytes int64 `json:"args_bytes,omitempty"`

	Decision string `json:"decision,omitempty"`
	Rule     string `json:"rule,omitempty"`
	Outcome  string `json:"outcome,omitempty"`
	// Detail is in Bulkhead's words. A server's might hold a secret.
	Detail     string `json:"detail,omitempty"`
	DurationUS int64  `json:"duration_us,omitempty"`
	// Repeats is how many egress denials this record sums up, if it is such a sum.
	Repeats int64  `json:"repeats,omitempty"`
	MAC     []byte `json:"mac"`
}

// By starts the record of what a key did. A token's doings are its key's.
func By(grant *tenants.Grant, kind Kind) Record {
	r := Record{TenantID: grant.Key.TenantID, Kind: kind, ActorType: ByKey, ActorID: grant.Key.ID, Actor: grant.Key.Name}
	r.For(grant.Principal())
	return r
}

// For notes whom a key acted for.
func (r *Record) For(who tenants.Principal) {
	r.Person, r.Subject, r.Groups = who.Person, who.Subject, who.Groups.Names
}

// columns names the fields in the order of Record.values, as the table does.
var columns = []string{
	"seq", "at", "kind", "actor_type", "actor_id", "actor", "server", "version", "sandbox", "method", "tool",
	"args", "args_bytes", "decision", "rule", "outcome", "detail", "duration_us", "repeats", "person", "continues", "subject", "groups",
}

// values returns the fields as text. A zero is empty.
func (r *Record) values() []string {
	number := func(n int64) string {
		if n == 0 {
			return ""
		}
		return strconv.FormatInt(n, 10)
	}
	continues := ""
	if r.Continues {
		continues = "true"
	}
	var groups []byte
	if len(r.Groups) > 0 {
		groups, _ = json.Marshal(r.Groups) // Plain data.
	}
	return []string{
		number(r.Seq), r.At.UTC().Format("2006-01-02T15:04:05.000000Z"), string(r.Kind), r.ActorType, r.ActorID, r.Actor, r.Server, number(int64(r.Version)),
		r.Sandbox, r.Method, r.Tool, string(r.Args), number(r.ArgsBytes), r.Decision, r.Rule, r.Outcome, r.Detail, number(r.DurationUS), number(r.Repeats),
		r.Person, continues, r.Subject, string(groups),
	}
}

// seal returns the record's MAC, which is a stored format: an HMAC-SHA-256 of the MAC before it, its tenant and
// its fields, each as a name, a zero byte, a length and a value. It leaves out empty fields, so that a later
// release can add one and still verify these.
func (r *Record) seal(key, previous []byte) []byte {
	text := make([]byte, 0, 512+len(r.Args))
	add := func(name, value string) {
		if value != "" {
			text = append(binary.BigEndian.AppendUint32(append(append(text, name...), 0), uint32(len(value))), value...)
		}
	}
	add("previous", string(previous))
	add("tenant", r.TenantID)
	for i, value := range r.values() {
		add(columns[i], value)
	}
	mac := hmac.New(sha256.New, key)
	mac.Write(text)
	return mac.Sum(nil)
}

// prepare tidies a record, or refuses one whose batch the database would refuse for ever.
func (r *Record) prepare() error {
	if len(r.TenantID) != len(uuid.Nil.String()) || uuid.Validate(r.TenantID) != nil {
		return fmt.Errorf("an audit record needs a tenant's ID, not %.64q", r.TenantID)
	}
	r.tidy()
	return nil
}

// tidy bounds a record, and leaves only what the journal and the database give
// back byte for byte.
func (r *Record) tidy() {
	for _, text := range []*string{&r.ActorType, &r.ActorID, &r.Actor, &r.Person, &r.Subject, &r.Server, &r.Sandbox, &r.Method, &r.Tool, &r.Decision, &r.Rule, &r.Outcome, &r.Detail} {
		if *text != "" {
			*text = plaintext.Head(*text, maxTextBytes)
		}
	}
	all, room := r.Groups, maxGroupsBytes
	r.Groups = nil
	for _, group := range all {
		if room -= len(group); room >= 0 {
			r.Groups = append(r.Groups, plaintext.Head(group, maxTextBytes))
		}
	}
	r.Args, r.ArgsBytes = keep(r.Args, r.ArgsBytes)
}
