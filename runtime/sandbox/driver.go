package sandbox

import (
	"archive/tar"
	"context"
	"net"
	"net/netip"
)

// Driver makes machines. Each that has a guest kernel passes the suite in runtime/conformance.
type Driver interface {
	Info() DriverInfo
	// New prepares an empty machine on link. It does all the work that doesn't
	// depend on what the machine will run, so that it can be done ahead of demand.
	New(ctx context.Context, id string, link Link) (Machine, error)
	// Pin keeps the driver's programs in the folder dir, on the images' filesystem.
	Pin(dir string) error
	// Pinned returns a driver that runs the programs pinned in dir, to restore what
	// they snapshotted. It has no fingerprint, and needs no Close.
	Pinned(dir string) Driver
	// Close releases the driver's host resources. Destroy its machines first.
	Close() error
}

// DriverInfo describes a driver.
type DriverInfo struct {
	Name string
	// Fingerprint changes whenever the driver could no longer restore its older
	// snapshots: with its version, its guest kernel or the CPU.
	Fingerprint string
	// Version is that of the program which is the boundary, as numbers and dots.
	Version  string
	Versions Versions
	// DirectStdio says that its machines have a socket that a server can hold, so that no
	// message passes through the agent.
	DirectStdio bool
	// Link is the kind of network link that its machines need.
	Link LinkKind
	// FirstUID, for Tap links, is the first of as many host users as there are
	// network slots, which the driver may run its machines as.
	FirstUID int
}

// Versions is what a release of Bulkhead knows of a driver's versions.
type Versions struct {
	// LowestTrusted is the first with no known escape. Older state wakes only on the operator's word.
	LowestTrusted string
	// First stands for the version of state that has none on record. It never changes.
	First string
}

// Recover adds the files that the guest of a snapshot wrote, and runs none of its code.
// programs is the folder in which that snapshot's driver was pinned.
type Recover func(ctx context.Context, snapshot, programs string, to *tar.Writer) error

// Machine is one isolated kernel with the guest agent as PID 1. Boot or Restore
// is called once, and the machine outlives that call's context. All methods but
// those two and Prime are safe for concurrent use.
type Machine interface {
	Boot(ctx context.Context, spec Spec) error
	// Prime does what it can of a Restore with this spec before the snapshot is there.
	// It needn't be called.
	Prime(ctx context.Context, spec Spec) error
	// Restore continues from a snapshot taken of a machine with the same spec.
	// Many machines may restore one folder, which must not change while they run.
	// It is on the images' filesystem, or else in memory, where it then stays.
	Restore(ctx context.Context, spec Spec, dir string) error
	// Dial opens a new connection to the guest agent.
	Dial(ctx context.Context) (net.Conn, error)
	// Stdio returns a new descriptor of the socket whose other end the guest has, for a server
	// to hold. It fails unless DriverInfo says DirectStdio. What is unread in either direction is
	// part of a snapshot, during which the socket must not be used. It ends with Destroy.
	Stdio() (net.Conn, error)
	// Snapshot writes memory and disk to the empty folder dir, and the machine
	// runs on. The guest's memory reaches no other disk. No connection to the agent may be open.
	Snapshot(ctx context.Context, dir string) error
	// Pause stops the guest until Resume, and returns when all that it wrote to its data
	// drive is in that drive's file. Connections stay open. Destroy works meanwhile.
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Freeze stops all of its processes at once, or lets them run again. Meanwhile only UsedMB and Destroy work.
	Freeze(frozen bool) error
	// UsedMB is the memory that it takes on the host, without what the kernel can take back.
	UsedMB() int
	// DiskBytes is what its private disk takes on the host, once it has booted or been restored.
	DiskBytes() int64
	// Done is closed once the machine has stopped, for whatever reason.
	Done() <-chan struct{}
	// Err says why the machine stopped. It may be called once Done is closed.
	Err() *Ended
	// Destroy kills the machine and frees all that it held. It may be repeated.
	Destroy() error
}

// Spec is what a machine is made of.
type Spec struct {
	// Owner names a tenant's server. A driver shares nothing between the machines of two.
	Owner string
	// System is the host path of the image that holds the guest agent.
	System string
	// Layers are the host paths of read-only erofs images, lowest first.
	Layers []string
	Limits Limits
	// DataDrive leaves room for a data drive, which is no part of a snapshot. Data,
	// if set, is the host path of one, as package datadrive makes it. It may differ
	// at a restore only if the guest had not yet started its server.
	DataDrive bool
	Data      string
}

// MaxLayers is the most layers that a machine can have.
const MaxLayers = 8

// LinkKind is how a machine attaches to its tenant's network namespace.
type LinkKind int

// The kinds of link.
const (
	// Veth is a namespace of the machine's own, holding one end of a veth pair.
	Veth LinkKind = iota
	// Tap is a tap device in the tenant's namespace.
	Tap
	// NoLink is for machines that have no network.
	NoLink
)

// Link is a machine's only network interface.
type Link struct {
	// Namespace is a path at which the namespace that holds Device can be opened.
	Namespace string
	Device    string
	// Address is the guest's address in its /30, and Gateway is the other one.
	Address netip.Prefix
	Gateway netip.Addr
	// UID is the only host user that can open a Tap link. No other link has it.
	UID int
}

// Every link has the same two hardware addresses. Each is a segment of its own,
// and a restored guest finds the neighbour that it remembers.
const (
	GuestMAC   = "02:62:68:00:00:02"
	GatewayMAC = "02:62:68:00:00:01"
)
