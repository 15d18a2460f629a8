package node

import (
	"time"

	"bulkhead/internal/shard"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

// Hello begins a session.
type Hello struct {
	Version int
	// In a cluster the session is for one shard, and is refused once the worker has seen a later Epoch of it.
	Shard shard.Shard `json:",omitempty"`
	Epoch int64       `json:",omitempty"`
}

// Event has one of its pointers set. Those that no front was there for wait for the next.
type Event struct {
	// Seq counts a worker's events. A reply's mark is that of the last one before it.
	Seq uint64

	Welcome *Welcome             `json:",omitempty"`
	Ended   *Ended               `json:",omitempty"`
	Egress  *sandbox.EgressEvent `json:",omitempty"`
	Step    *Step                `json:",omitempty"`
	Load    *Load                `json:",omitempty"`
	// Rebaked is a bake that no build asked for.
	Rebaked      *Rebaked      `json:",omitempty"`
	BuildStopped *BuildStopped `json:",omitempty"`
	Question     *Question     `json:",omitempty"`
	// Resume is the ID of a Quiet question whose sandbox may take calls again.
	Resume *uint64 `json:",omitempty"`
}

// Welcome is a session's first event.
type Welcome struct {
	Session string
	Info
	Load
	// Sandboxes were handed to an earlier session, and are still awake.
	Sandboxes []Sandbox
}

// Info doesn't change while a worker runs.
type Info struct {
	// Driver is the default, and Others are the rest that it offers.
	Driver sandbox.DriverInfo
	Others []sandbox.DriverInfo `json:",omitempty"`
	// DriverReason is a sentence for tenants on why it is that driver.
	DriverReason string
	// BaseID names the base image. A layer built on another must be built again.
	BaseID string
	// MemoryMB is what all sandboxes' limits may add up to.
	MemoryMB int
	// Patience is how long something in a guest may take that should take no time.
	Patience time.Duration

	// Volume names the data folder, which a new one under the same Name must not pass for.
	Volume string
	// Name is the host's, Release is the program's, and Class names the CPU's model and features.
	Name, Release, Class string
}

// Drivers returns all that it offers, the default first.
func (i Info) Drivers() []sandbox.DriverInfo {
	return append([]sandbox.DriverInfo{i.Driver}, i.Others...)
}

// Load is what a cluster's worker tells whenever it changes, at most twice a second.
type Load struct {
	// FreeMB is the memory that a new sandbox could have, that of spares included.
	FreeMB int
	// Sandboxes counts those that were handed over.
	Sandboxes int
	// Draining says that it wants no more, and is putting those to sleep.
	Draining bool
}

// Ended is the end of any sandbox, a spare's too. All of its egress events came before.
type Ended struct {
	Ref
	Machine string
	Why     *sandbox.Ended
}

// Step is how long a step of starting or storing a sandbox took.
type Step struct {
	Driver string `json:",omitempty"`
	Name   string
	Took   time.Duration
}

// Rebaked says when a template's new snapshot was taken.
type Rebaked struct {
	Tenant   string
	Template sandbox.Template
	Baked    sandbox.Baked
}

// BuildStopped comes before the ends of that build's sandboxes.
type BuildStopped struct {
	Build string
	Why   *rpc.Failure
}

// QuestionKind says what a Question asks.
type QuestionKind string

// The questions.
const (
	// SleepIdlest puts to sleep the tenant's sandbox on this worker that has been idle longest, and at least for
	// Idle. Yes says that there was one.
	SleepIdlest QuestionKind = "sleep_idlest"
	// Quiet keeps new calls from a sandbox until Resume, and is answered when those in flight have
	// ended or had their time. In the first case, Sleep also puts it to sleep.
	Quiet QuestionKind = "quiet"
	// Suspend fails a sandbox's work in flight with Why, and tries to put it to sleep.
	Suspend QuestionKind = "suspend"
	// SpareRoom asks how many spares this worker may keep for the tenant beyond its pools' sizes. Count says.
	SpareRoom QuestionKind = "spare_room"
	// Heard is answered at once, which shows that the front has the events before it.
	Heard QuestionKind = "heard"
	// The rest are the methods of sandbox.Secrets.
	Exposed  QuestionKind = "exposed"
	Brokered QuestionKind = "brokered"
	Sent     QuestionKind = "sent"
	Rejected QuestionKind = "rejected"
	Sign     QuestionKind = "sign"
	Certify  QuestionKind = "certify"
)

// Question is what a worker can't know or do by itself.
type Question struct {
	ID   uint64
	Kind QuestionKind

	Tenant, Owner, Sandbox string        `json:",omitempty"`
	Sleep                  bool          `json:",omitempty"`
	Idle                   time.Duration `json:",omitempty"`
	Why                    *rpc.Failure  `json:",omitempty"`
	// Secret is a name, and Target a host:port.
	Secret, Target string             `json:",omitempty"`
	PublicKey      []byte             `json:",omitempty"`
	Rejection      sandbox.Rejection  `json:",omitzero"`
	Request        sandbox.AWSRequest `json:",omitzero"`
}

// Reply answers the Question with its ID.
type Reply struct {
	ID          uint64
	Yes         bool                 `json:",omitempty"`
	Count       int                  `json:",omitempty"`
	Values      []string             `json:",omitempty"`
	Certificate []byte               `json:",omitempty"`
	Signature   sandbox.AWSSignature `json:",omitzero"`
	Failure     *rpc.Failure         `json:",omitempty"`
}
