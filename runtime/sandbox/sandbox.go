// Package sandbox is the vocabulary of the runtime: what a sandbox is made of,
// what runs in it, and the interface that every driver implements. Its values
// are plain data, so that they can cross a process boundary.
package sandbox

import (
	"fmt"
	"strings"
	"time"
)

// The guest's layout, the same under every driver.
const (
	// ServerUID is the user and group of a hosted server and of its install.
	ServerUID = 1000
	// ServerDir is the server's own folder and its working directory.
	ServerDir = "/srv/server"
	// ServerHome is the server's home. It, ServerDir and /tmp are all that
	// ServerUID can write to.
	ServerHome = "/home/server"
	// DataDir is the folder that outlives the sandbox, if the server has one.
	DataDir = "/data"
	// WorkDir is where the commands of a sandbox with no server run.
	WorkDir = "/workspace"
	// DefaultPath is PATH for a process that sets none.
	DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// ToolsDir has uv, uvx and python, for an image that lacks them. ToolsPath is DefaultPath with it.
	ToolsDir  = "/.bulkhead/bin"
	ToolsPath = DefaultPath + ":" + ToolsDir
)

// Limits bound one sandbox.
type Limits struct {
	MemoryMB int     `json:"memory_mb"`
	CPUs     float64 `json:"cpus"`
	// Processes counts processes and threads together.
	Processes int `json:"processes"`
	// DiskMB is the size of the private overlay, /tmp included.
	DiskMB int `json:"disk_mb"`
}

// Runtime names the language runtime of a server.
type Runtime string

// The runtimes. The random draws of a Binary can't be noticed.
const (
	Node   Runtime = "node"
	Python Runtime = "python"
	Binary Runtime = "binary"
)

// Process is a program to run in a guest.
type Process struct {
	// Argv[0] is looked up on the process's own PATH, or relative to Dir.
	Argv []string `json:"argv"`
	// Env is added to PATH, HOME, USER and LANG, and may replace them.
	Env map[string]string `json:"env,omitempty"`
	// Dir defaults to ServerDir.
	Dir string `json:"dir,omitempty"`
	// Root runs it as the guest's root instead of ServerUID.
	Root bool `json:"root,omitempty"`
	// NoSubprocesses keeps it from starting any other process or program.
	NoSubprocesses bool `json:"no_subprocesses,omitempty"`
	// Reseeds gives the Node and Python of an executed process new seeds in each copy of the guest.
	Reseeds bool `json:"reseeds,omitempty"`
	// Timeout, if set, kills an executed process and all of its session.
	Timeout time.Duration `json:"timeout,omitempty"`
	// User is an image's own, in place of ServerUID. It is never root.
	User *User `json:"user,omitempty"`
}

// User is whom a process runs as.
type User struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
}

// RunsAs returns the process's user, unless it is Root.
func (p Process) RunsAs() User {
	if p.User != nil {
		return *p.User
	}
	return User{ServerUID, ServerUID}
}

// Exit is how a guest's process ended.
type Exit struct {
	Code int `json:"code"`
	// Signal is the number of the signal that ended it, or 0.
	Signal int `json:"signal,omitempty"`
	// OutOfMemory is set if the guest's kernel killed it for want of memory.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
	// TimedOut is set if its Timeout did.
	TimedOut bool `json:"timed_out,omitempty"`
}

// File is an entry of a guest's folder.
type File struct {
	Name string `json:"name"`
	// Type is file, folder, link or other.
	Type string `json:"type"`
	Size int64  `json:"size"`
	// Mode is the permissions, in octal.
	Mode       string    `json:"mode"`
	ModifiedAt time.Time `json:"modified_at"`
}

// MaxListed is the most entries that a folder may have, to be listed.
const MaxListed = 100_000

// OK reports whether the process exited with status 0.
func (e Exit) OK() bool { return e == Exit{} }

func (e Exit) String() string {
	if e.Signal != 0 {
		return fmt.Sprintf("was killed by signal %d", e.Signal)
	}
	return fmt.Sprintf("exited with status %d", e.Code)
}

// Ended says why a sandbox no longer serves. All but Console may be shown to
// its tenant, as text.
type Ended struct {
	// Reason is a sentence, such as "The server exited with status 1."
	Reason string `json:"reason"`
	// Stderr is the end of the server's standard error, and StderrTimes has those of its last lines, in Unix milliseconds.
	Stderr      string  `json:"stderr,omitempty"`
	StderrTimes []int64 `json:"stderr_times,omitempty"`
	// OutOfMemory is set if the memory limit was the cause.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
	// Console is what a machine that failed printed last. It may name host paths.
	Console string `json:"-"`
}

// Stopped is the end of a sandbox that was destroyed on purpose.
func Stopped() *Ended { return &Ended{Reason: "The sandbox was stopped."} }

// OutOfMemory is the end of a sandbox that went over its memory limit.
func OutOfMemory(limits Limits) *Ended {
	return &Ended{OutOfMemory: true, Reason: fmt.Sprintf("The sandbox ran out of memory: its limit is %d MB. Raise limits.memory_mb if it needs more.", limits.MemoryMB)}
}

func (e *Ended) Error() string { return strings.TrimSpace(e.Reason + "\n" + e.Stderr) }
