// Package linux has the system calls of the packages that the client commands link in for their
// types and checks. Those commands make none of them, so on macOS and Windows each only fails.
package linux

import "time"

// Stat is what fs.FileInfo leaves out.
type Stat struct {
	Inode, Links uint64
	UID, GID     int
	// DiskBytes counts no holes.
	DiskBytes int64
	// Changed is when its inode last did, as by a new link.
	Changed time.Time
}

// The directions in which Shutdown closes a socket.
const (
	ShutWrite = 1
	ShutBoth  = 2
)
