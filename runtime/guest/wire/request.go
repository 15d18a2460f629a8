package wire

import (
	"io/fs"
	"net/netip"
	"time"

	"bulkhead/runtime/sandbox"
)

// Op names an operation.
type Op string

// The operations. Unless its comment says more, one ends with its Reply.
const (
	// OpSetup builds the root filesystem from Layers and applies Limits. It is
	// the first operation after a boot.
	OpSetup Op = "setup"
	// OpAdopt gives the guest its Identity.
	OpAdopt Op = "adopt"
	// OpRefresh does that for a guest that is one of several copies. Its processes
	// reseed, and a server that was held for its snapshot goes on.
	OpRefresh Op = "refresh"
	// OpBeforeCopy has the processes of commands trust no generator's state, until an
	// OpRefresh in a copy or an OpPing in the source.
	OpBeforeCopy Op = "before-copy"
	// OpPing asks for a sign of life.
	OpPing Op = "ping"
	// OpQuiesce closes every connection, this one last, so that a snapshot holds none.
	OpQuiesce Op = "quiesce"
	// OpStart starts Process as the server, whose pipes the agent owns. Baking
	// says that it starts for a snapshot, so it is held before its first random draw.
	// DataDrive and Mounts are mounted first. A server with a Port speaks there, not on stdio.
	// A Direct one is given the machine's own socket in place of two pipes.
	OpStart Op = "start"
	// OpMountData mounts the data drive for the user of Process, where no server will start.
	OpMountData Op = "mount-data"
	// OpWarm has a restored server do ahead of time what would slow its first call.
	OpWarm Op = "warm"
	// OpSettle waits until the server reads its stdin, or listens, and is idle, without sending
	// it a message. The Reply has Exit if it ended instead, or Held, or Unseedable.
	// The agent writes a Probe to the server's stdin, unless that is Direct, where the host has.
	OpSettle Op = "settle"
	// OpAttach turns the connection into a raw one to the server's stdin and stdout.
	// The agent hangs up after the server's last byte. If the Reply says Direct, the host
	// uses the machine's own socket instead, which needs no OpDetach.
	OpAttach Op = "attach"
	// OpDetach ends that connection without loss. Offset is how many bytes the host wrote to it,
	// and in the Reply how many the agent did. Those that the host has not used come back as
	// Data and End, to be sent again after the next OpAttach. A second Reply follows.
	OpDetach Op = "detach"
	// OpWatch sends the server's stderr from Offset on, then its Exit. An End from the host
	// ends the log for good: what the server has written so far is sent, and the connection closed.
	OpWatch Op = "watch"
	// OpExec runs Process: Data and End go in; Data, Stderr and its Exit come out.
	// Closing the connection first kills its process group.
	OpExec Op = "exec"
	// OpTerminal is OpExec on a pseudo-terminal, with no End. A Message going in is its new sandbox.TerminalSize.
	OpTerminal Op = "terminal"
	// OpWrite receives Data and End into Path, and sends a second Reply.
	OpWrite Op = "write"
	// OpPut is OpWrite for a file of root's, which is replaced whole or not at all.
	// With no Mode, it keeps the one that it has.
	OpPut Op = "put"
	// OpList sends the folder Path as a JSON list of sandbox.File, in Data and End.
	OpList Op = "list"
	// OpRemove removes Path, and all that is under it.
	OpRemove Op = "remove"
	// OpRead sends Path as Data and End.
	OpRead Op = "read"
	// OpPack ends every process, and sends what was written outside /tmp as an
	// erofs image, in Data and End.
	OpPack Op = "pack"
	// OpPackImage is the same for what is in ImageDir.
	OpPackImage Op = "pack-image"
	// OpDial turns the connection into a raw one to Port on the guest's loopback.
	OpDial Op = "dial"
	// OpSpawn starts Process under a Label, on a pseudo-terminal if it has a Size. It outlives the connection, and the Reply has its Background.
	OpSpawn Op = "spawn"
	// OpBackgrounds sends those as a JSON list of sandbox.Background, in Data and End.
	OpBackgrounds Op = "backgrounds"
	// OpFollow sends the output of the process with Handle from Offset on, as Data and Stderr, and the Reply says where
	// that starts. Once the process or Patience has ended, its sandbox.Background follows.
	OpFollow Op = "follow"
	// OpFeed receives Data and End into its input, which CloseInput then closes, and sends a second Reply.
	OpFeed Op = "feed"
	// OpSignal sends it Signal, and OpResize gives its terminal a Size.
	OpSignal Op = "signal"
	OpResize Op = "resize"
	// OpNotify sends a further Reply for each Change in the folder Path, and with Recursive under it. The last has an Error.
	OpNotify Op = "notify"
)

// NoSuchProcess is the Error for a Handle that the agent doesn't know.
const NoSuchProcess = "there is no such background process"

// Request opens an operation. Each Op reads the fields that its comment names.
type Request struct {
	Op        Op              `json:"op"`
	Layers    int             `json:"layers,omitzero"`
	Limits    sandbox.Limits  `json:"limits,omitzero"`
	Identity  Identity        `json:"identity,omitzero"`
	Process   sandbox.Process `json:"process,omitzero"`
	DataDrive bool            `json:"data_drive,omitzero"`
	Mounts    []sandbox.Mount `json:"mounts,omitzero"`
	Baking    bool            `json:"baking,omitzero"`
	Direct    bool            `json:"direct,omitzero"`
	Offset    int64           `json:"offset,omitzero"`
	Path      string          `json:"path,omitzero"`
	Mode      fs.FileMode     `json:"mode,omitzero"`
	Port      uint16          `json:"port,omitzero"`
	// Patience is how long OpWarm and OpSettle wait for the server's
	// processes to answer, and the longest that OpSettle waits for idleness.
	Patience time.Duration `json:"patience,omitzero"`

	Label      string                `json:"label,omitzero"`
	Handle     int                   `json:"handle,omitzero"`
	Size       *sandbox.TerminalSize `json:"size,omitzero"`
	Signal     string                `json:"signal,omitzero"`
	CloseInput bool                  `json:"close_input,omitzero"`
	Recursive  bool                  `json:"recursive,omitzero"`
}

// Identity is what sets one copy of a snapshot apart from the others.
type Identity struct {
	UnixNano int64        `json:"unix_nano"`
	Entropy  []byte       `json:"entropy"`
	Address  netip.Prefix `json:"address"`
	Gateway  netip.Addr   `json:"gateway"`
}

// Reply answers a Request.
type Reply struct {
	Error string        `json:"error,omitzero"`
	Exit  *sandbox.Exit `json:"exit,omitzero"`
	// Unseedable says why copies of the started server would share random numbers.
	Unseedable string `json:"unseedable,omitzero"`
	// Held says why the server waits, partway through its start, for an OpRefresh.
	Held string `json:"held,omitzero"`
	// Offset is OpDetach's, or where OpWatch or OpFollow starts, which is later than asked if bytes were dropped.
	Offset int64 `json:"offset,omitzero"`
	// Direct says that the server holds the machine's own socket.
	Direct bool `json:"direct,omitzero"`

	Background *sandbox.Background `json:"background,omitzero"`
	Change     *sandbox.FileChange `json:"change,omitzero"`
}

// Probe is only white space before the first JSON message. Once it has been read, the server is listening.
const Probe = " "

// ConsoleFD is where the gVisor driver passes the agent its console, since the agent's
// standard output and error are the machine's own socket.
const ConsoleFD = 3

// Hostname is every guest's host name.
const Hostname = "sandbox"

// What the agent and the Firecracker driver agree on.
const (
	// VsockPort is where the agent listens.
	VsockPort = 1024
	// ReadyLine is printed on the console once it does.
	ReadyLine = "bulkhead-guest: listening"
	// ModulesDir, in the initramfs, holds kernel modules to load in the order of their names.
	ModulesDir = "/modules"
	// The drives are attached in this order, then the layers, then any data drive.
	SystemDrive     = 0
	ScratchDrive    = 1
	FirstLayerDrive = 2
)

// The system image's layout. A driver that mounts the layers and the disk itself
// puts them at LayersDir/0, LayersDir/1, … and ScratchDir.
const (
	AgentPath  = "/bulkhead-guest"
	LayersDir  = "/layers"
	ScratchDir = "/scratch"
	// DataDriveDir is empty unless the driver has mounted a data drive there.
	DataDriveDir = "/data-drive"
	// MergedDir is where the agent assembles the root filesystem.
	MergedDir = "/merged"
	// TopLayerDir lies over every image, and holds PreloadDir and the resolver's settings.
	TopLayerDir = "/top"
	// PreloadDir is where a server finds the files of runtime/guest/preload.
	PreloadDir = "/.bulkhead"
)
