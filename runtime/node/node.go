// Package node is the node API, which is the only way from a front to a worker. Only plain
// values cross it: no callback, nothing in a context, and no private key.
//
// A front opens Events first, and so begins a session. That ends the session before it, whose
// calls are cancelled and waited for, so one front at a time commands a worker. A call's reply
// never overtakes the events that came before it.
//
// A session's first event lists the sandboxes that are awake. The front adopts those that it has records of,
// and has the rest stopped. A sandbox keeps its ID through its sleeps, so a front that died between two steps
// finds it, awake or asleep.
//
// The egress process asks for a secret at each use, through the worker and Events, so a secret that is deleted
// is gone at once. The front also signs the certificates, and keeps their key.
//
// In a cluster all of this holds for each shard of the tenants by itself.
package node

import (
	"crypto/rand"
	"net/netip"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

// Version is raised by a change that a front or a worker of an earlier release would misread.
// A new field is no such change.
const Version = 1

// SocketName is the worker's socket, in the data folder.
const SocketName = "node.sock"

// The calls.
const (
	// Events tells a front what happens, and asks what only a front knows.
	Events rpc.Stream[Hello, []Event] = "/bulkhead.node/Events"
	// Answer answers such a question.
	Answer rpc.Call[Reply, rpc.None] = "/bulkhead.node/Answer"
	// Sync sets pools and egress rules. It returns once the connections that they forbid are cut.
	Sync rpc.Call[Desired, rpc.None] = "/bulkhead.node/Sync"
	// Bake makes sure that a template has a snapshot.
	Bake rpc.Call[BakeRequest, sandbox.Baked] = "/bulkhead.node/Bake"
	// Start hands over sandboxes. There is one, except for a fork.
	Start rpc.Call[StartRequest, []Sandbox] = "/bulkhead.node/Start"
	// Dial returns a socket to a sandbox.
	Dial rpc.Handoff[DialRequest] = "/bulkhead.node/Dial"
	// Checkpoint stores a sandbox as a state.
	Checkpoint rpc.Call[CheckpointRequest, State] = "/bulkhead.node/Checkpoint"
	// Commit stores a sandbox's files, and returns the ID of a layer.
	Commit rpc.Call[CommitRequest, string] = "/bulkhead.node/Commit"
	// Stop returns when the host is rid of a sandbox.
	Stop rpc.Call[StopRequest, rpc.None] = "/bulkhead.node/Stop"
	// Data moves or deletes data folders, and ends the sandboxes that use them. In a cluster it also fetches and publishes them.
	Data rpc.Call[DataRequest, Published] = "/bulkhead.node/Data"
	// List describes what the worker has.
	List rpc.Call[Query, Listing] = "/bulkhead.node/List"
	// Remove deletes what is stored.
	Remove rpc.Call[Removal, rpc.None] = "/bulkhead.node/Remove"
)

// ErrGone is for a sandbox that has ended, or is another tenant's.
var ErrGone = fault.New(fault.NotFound, "sandbox_gone", "The sandbox is gone.")

// ErrNoState is for a state that has woken, or was deleted.
var ErrNoState = fault.New(fault.NotFound, "state_not_found", "The sandbox's sleeping state is gone.")

// The refusals of a change to a data folder.
var (
	ErrNoFolder     = fault.New(fault.NotFound, "data_folder_not_found", "There is no such data folder. It may have been moved or deleted.")
	ErrNoFolderYet  = fault.New(fault.NotFound, "data_folder_not_found", "There is no such data folder yet. One is made when the server is first used, or by an upload.")
	ErrFolderExists = fault.New(fault.Conflict, "data_folder_exists", "There is a data folder there already, so nothing was moved. Download and delete that one first.")
)

// ErrNoPool is for a claim of a pool that there isn't.
var ErrNoPool = fault.New(fault.Unavailable, "server_not_ready", "The server has no finished build to run.")

// Ref names something of a tenant's.
type Ref struct{ Tenant, ID string }

// Sandbox describes one that was handed over.
type Sandbox struct {
	// Its ID stays the same through its sleeps. Machine names this one stretch of being awake.
	Ref
	Machine string
	// Driver is empty from a worker that has only one.
	Driver string `json:",omitempty"`
	// Owner names the egress rules that it follows, beside its own.
	Owner  string
	Egress sandbox.Egress
	Limits sandbox.Limits
	// Warm says that it was a spare, Bare that it is a machine to run commands in, and
	// Serves that it runs a server.
	Warm, Bare, Serves bool
	// Exposed has the secrets that its server was given, by name.
	Exposed map[string]string
	// DriveBytes is the size of its data folder's drive.
	DriveBytes int64
	// Folder is that data folder, unless it is thrown away.
	Folder *Folder `json:",omitempty"`
	// From is the state that it woke from, if any, and Since when it was handed over.
	From  string `json:",omitempty"`
	Since time.Time
}

// Desired is a change to what a worker keeps up.
type Desired struct {
	Rails *Rails `json:",omitempty"`
	// Rules are those of all sandboxes of an owner, and Own those of one sandbox.
	Rules, Own []Rules `json:",omitempty"`
	Pools      []Pool  `json:",omitempty"`
	// Recycle names owners whose spares are replaced.
	Recycle []Ref `json:",omitempty"`
	// Complete drops the pools and the owners' rules of the session's shard that are not listed.
	Complete bool `json:",omitempty"`
	// Draining says whether the operator wants the worker to have no sandboxes. It outlasts a restart.
	Draining *bool `json:",omitempty"`
}

// Rails are the operator's egress rules.
type Rails struct {
	Block []string
	// Private has the ranges that are opened to each tenant.
	Private map[string][]netip.Prefix
}

// Rules are egress rules. Empty ones forget their owner.
type Rules struct {
	Ref
	Egress sandbox.Egress
}

// Pool is a template and how many copies of it are kept ready.
type Pool struct {
	Tenant, Name string
	// Template is nil to withdraw the pool. Sandboxes that were claimed live on.
	Template  *sandbox.Template
	Rehearsal []string
	// Driver, here and in the requests below, is one that the worker offers, or is empty for its default.
	Driver string `json:",omitempty"`
	Size
	// Refused says that the tenant's plan forbade the last claim, so that a spare would serve nobody.
	Refused bool
}

// Size is how many spare sandboxes a pool keeps.
type Size struct {
	// Warm is the number while the pool is in use, and Min the number once it is dormant.
	Warm, Min int
	// Lazy starts the pool dormant, so that it costs nothing before its first claim.
	Lazy bool `json:",omitempty"`
}

// BakeRequest names a template.
type BakeRequest struct {
	Tenant   string
	Template sandbox.Template
	Build    string
	Driver   string `json:",omitempty"`
}

// StartRequest has exactly one of its pointers set.
type StartRequest struct {
	Tenant string
	// Build names the build that the sandbox is for. A build puts idle sandboxes to sleep for
	// its memory, and gives that up to calls.
	Build string `json:",omitempty"`
	// Driver is for all but a state or a fork, which stays on its own.
	Driver string `json:",omitempty"`
	// Egress is the sandbox's own rules, for Boot, Wake, Restore and Fork.
	Egress sandbox.Egress

	Claim *Claim `json:",omitempty"`
	// Launch restores a copy outside any pool. A data folder that it gets is thrown away.
	Launch *sandbox.Template `json:",omitempty"`
	Boot   *Boot             `json:",omitempty"`
	Wake   *Wake             `json:",omitempty"`
	// Restore names the state of a bare sandbox, which stays as it is.
	Restore *string `json:",omitempty"`
	Fork    *Fork   `json:",omitempty"`
	// Transfer asks for a sandbox that has a drive and no server, to move a data folder's files.
	Transfer *Transfer `json:",omitempty"`
}

// Claim asks for a sandbox that nobody has used: a spare, or else a fresh restore.
type Claim struct {
	Pool string
	// Scope picks the data folder, if the template has them. One sandbox uses it at a time.
	Scope string
	// Template, if set, is restored by a worker that doesn't keep the pool.
	Template *sandbox.Template `json:",omitempty"`
}

// Boot asks for a sandbox with no server, started from nothing.
type Boot struct {
	Layers []string
	Limits sandbox.Limits
	// Owner's allow and block lists apply, and its credentials don't.
	Owner string
}

// Wake uses up a state, unless it fails. A NotFound error means that it can never wake.
type Wake struct {
	State string
	// Pool is where the sandbox counts as in use.
	Pool string
	// ID is the sandbox's, for a state that doesn't hold it.
	ID string
}

// Fork asks for copies of a bare sandbox: all of them, or none.
type Fork struct {
	Sandbox string
	Count   int
}

// Transfer is a sandbox that moves a data folder. Its drive is a copy of the folder's, or with Empty a new one
// that Commit makes the folder.
type Transfer struct {
	Folder
	Empty  bool
	SizeMB int
	User   sandbox.User
}

// Folder names one of a tenant's data folders.
type Folder struct{ Owner, Scope string }

// DialRequest asks for a connection to the guest agent, or with Stdio for the server's input
// and output. The worker keeps those open, so they outlive the front.
type DialRequest struct {
	Ref
	Stdio bool
}

// CheckpointRequest with Sleep ends the sandbox. Without it, the sandbox must be bare.
type CheckpointRequest struct {
	Ref
	Sleep bool
	// State is a NewStateID. The front chooses it, so that it knows where to look if it never hears back.
	State string
	// Read and Written are the bytes that crossed the socket of its stdio, which the front has
	// stopped using. After a failure it dials again.
	Read, Written int64
}

// NewStateID returns an ID that no state has had.
func NewStateID() string { return rand.Text()[:26] }

// CommitRequest stores what the sandbox wrote outside /tmp, as a layer.
type CommitRequest struct {
	Ref
	// Image stores the OCI image or the mounts that were unpacked in it instead.
	Image bool
	// Folder makes a Transfer's drive that data folder instead, and ends the sandbox.
	Folder *Folder
}

// StopRequest with OnlyLog waits until all that the server wrote is in its log, and ends that.
type StopRequest struct {
	Ref
	// Machine, if set, spares a sandbox that has slept and woken since.
	Machine string
	OnlyLog bool
}

// DataRequest deletes a folder, or with All each of the owner's, or moves it to another scope.
type DataRequest struct {
	Tenant string
	Folder
	All    bool
	MoveTo string
	// Either of these does that instead.
	Fetch   *FolderVersion `json:",omitempty"`
	Publish *Publication   `json:",omitempty"`
}

// FolderVersion is one copy of a data folder in a cluster's bucket.
type FolderVersion struct {
	ID string
	// Empty is for a new folder, of which the bucket has nothing.
	Empty bool
}

// Publication copies a data folder to the bucket as the version To, unless it is still as it was at From.
type Publication struct {
	From, To string
	// Evict ends a sandbox that uses it. Otherwise that fails the request.
	Evict bool
}

// Published is what came of a Publication.
type Published struct {
	Unchanged bool `json:",omitempty"`
	// Bytes is what the folder takes on a worker's disk.
	Bytes int64 `json:",omitempty"`
}

// Query picks the parts of a Listing.
type Query struct {
	Tenant string
	// Log names a sandbox, State a state, and Layers layers.
	Log, State string   `json:",omitempty"`
	Layers     []string `json:",omitempty"`
	// Owner asks for the sizes of an owner's data folders, and of those of Scopes.
	Owner  string   `json:",omitempty"`
	Scopes []string `json:",omitempty"`
	// States and Capacity cover every tenant.
	Pools, States, Capacity bool `json:",omitempty"`
}

// Listing has what a Query asked for.
type Listing struct {
	// Log is the end of the server's standard error, masked, and LogTimes has those of its last lines.
	Log      string  `json:",omitempty"`
	LogTimes []int64 `json:",omitempty"`
	// States leaves out those that can't be read.
	States    []State     `json:",omitempty"`
	HasLayers bool        `json:",omitempty"`
	Folders   FolderSizes `json:",omitzero"`
	Pools     []PoolStats `json:",omitempty"`
	Capacity  Capacity    `json:",omitzero"`
}

// State describes a sleeping sandbox or a user's snapshot. In a cluster it is a stored format.
type State struct {
	Ref
	// Sandbox is the ID of the one that sleeps in it, if that is known.
	Sandbox string
	Bare    bool
	Limits  sandbox.Limits
	Exposed map[string]string
	// Bytes is what it takes on the disk, its images and bases aside. A user's snapshot has no bases.
	Bytes int64
	// It wakes only on a worker with this driver and class of CPU. An older state has no Class.
	Driver, Class string
	Folder        *Folder `json:",omitempty"`
	// Parts has the digests of its images, bases and programs in a cluster's bucket, by their paths.
	Parts map[string]string `json:",omitempty"`
}

// FolderSizes is what data folders take on the host.
type FolderSizes struct {
	Count   int
	Bytes   int64
	ByScope map[string]int64
}

// PoolStats is a pool at one moment.
type PoolStats struct {
	Name string
	Size
	// Spare sandboxes are ready, Starting ones will be spares, and InUse ones were claimed.
	Spare, Starting, InUse int
	// Extra is how many spares it keeps beyond Warm, because a recent burst of claims needed them.
	Extra int `json:",omitempty"`
	// Hits are claims that got a spare, and Misses those that didn't.
	Hits, Misses uint64
	// Dormant is set once the pool has gone unclaimed for long enough to shrink to Min.
	Dormant bool
	// Err says why the pool is short of spares, in words for its tenant.
	Err string
}

// Capacity is how much of the host is in use.
type Capacity struct {
	CPUs int
	// MemoryMB is what all sandboxes may use, and HeldMB what they do. A build, and a sandbox that is starting, count at their limits.
	MemoryMB, HeldMB int
	HeldByTenant     map[string]int
	// DiskMB and FreeDiskMB are of the data folder's filesystem, and 0 if it can't be asked.
	DiskMB, FreeDiskMB int
	// DiskBytes is what each part of the data folder took when it was last measured, and
	// OverBudget what the disk budget then asked for and could not be removed.
	DiskBytes  map[string]int64
	OverBudget int64
}

// Removal has one of its fields set.
type Removal struct {
	States []Ref
	// Tenant waits for a tenant's sandboxes to be gone, and removes all that it has stored.
	Tenant string
	Unused *Unused
}

// Unused removes the layers and snapshots that no template in Keep, which is by tenant, no
// pool and no sandbox needs. It spares those that are newer than Age.
type Unused struct {
	Keep map[string][]sandbox.Template
	Age  time.Duration
	// Others are the tenants of other shards, all of whose files stay.
	Others []string `json:",omitempty"`
	// Held has the data folders whose newest copy is on a cluster's worker, by tenant. Its other copies go too.
	Held map[string][]Folder `json:",omitempty"`
}
