package sandbox

import "time"

// Limits on a guest's background processes, which its agent keeps.
const (
	// MaxBackground is how many it knows of. Of those that have ended, the oldest are forgotten first.
	MaxBackground = 256
	// KeptOutput is how much of the end of each one's output is kept.
	KeptOutput = 4 << 20
	// KeptEndedOutput is how much is kept of all that have ended.
	KeptEndedOutput = 32 << 20
	// MaxWatchedFolders bounds one recursive watch.
	MaxWatchedFolders = 10_000
)

// Background describes a process that outlives the request which started it. A copy of the guest has it too.
type Background struct {
	// Handle is never given twice in one guest, as a PID may be.
	Handle    int       `json:"handle"`
	PID       int       `json:"pid"`
	Label     string    `json:"label"`
	Terminal  bool      `json:"terminal,omitempty"`
	StartedAt time.Time `json:"started_at"`
	// Printed counts the bytes of both of its streams.
	Printed int64 `json:"printed"`
	// Exit is nil until it has ended and all of its output is counted.
	Exit *Exit `json:"exit,omitempty"`
}

// FileChange is one event in a folder that is watched.
type FileChange struct {
	// Type is created, modified or removed. A file that is renamed is removed and created.
	Type string `json:"type"`
	Path string `json:"path"`
}
