package agent

import (
	"encoding/binary"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// The scripts of runtime/guest/preload leave Node and Python with no seeded generator, so
// that every first draw reaches the kernel. They tell the judge what it can't see by
// closing these descriptors, which no process has: that keeps its order among the calls.
const (
	// markPrepared says that the script has done that.
	markPrepared = -1001
	// markOwnSeed says that a generator was given a seed, which may be the time.
	markOwnSeed = -1002
	// markHashing and markHashed are around the loading of a library that is known to
	// draw hashSeedBytes for its hash tables, and nothing else.
	markHashing = -1003
	markHashed  = -1004
)

// The sizes of the draws that any fork shares: allocators' keys and hash seeds.
const (
	mallocKeyBytes   = 8
	rustHashBytes    = 16
	pythonHashBytes  = 24
	mimallocKeyBytes = 32
	hashSeedBytes    = 64
)

// call is a system call as it was entered.
type call struct {
	number uint64
	args   [4]uint64
}

// verdict is empty for a call that may go ahead.
type verdict struct {
	// why completes "The snapshot was taken there, because …".
	why string
	// tooLate says that the server may hold a random value already.
	tooLate bool
}

// judge tells which of a starting server's calls must wait for the snapshot.
type judge struct {
	pid      int
	prepared atomic.Bool
	// hashing is the thread that may draw a hash seed, or 0.
	hashing int
}

const whyDraw = "it draws a random value while it starts"

func (j *judge) entering(tid int, c call) verdict {
	switch c.number {
	case unix.SYS_CLOSE:
		return j.marked(tid, int32(c.args[0]))
	case unix.SYS_GETRANDOM:
		if !j.isHashSeed(tid, c.args[1], uint32(c.args[2])) && !j.isReplaced() {
			return j.stopAt(whyDraw)
		}
	case unix.SYS_MMAP:
		// With this memory the C library would draw in the vDSO, unseen. Without it, it makes the call.
		if c.args[3]&unix.MAP_TYPE == unix.MAP_DROPPABLE && clearFourthArgument(tid) != nil {
			return j.stopAt(whyDraw)
		}
	}
	if j.startsProgram(tid, c) {
		return j.stopAt("it starts another program while it starts")
	}
	return verdict{}
}

func (j *judge) leaving(tid int, c call) verdict {
	if !slices.Contains(openCalls, c.number) {
		return verdict{}
	}
	if fd, err := resultOf(tid); err == nil && fd >= 0 {
		opened, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", tid, fd))
		isSource := slices.Contains([]string{"/dev/random", "/dev/urandom", "/dev/hwrng"}, opened) || strings.HasPrefix(opened, "/proc/sys/kernel/random/")
		if isSource && !j.isReplaced() {
			return j.stopAt(whyDraw)
		}
	}
	return verdict{}
}

func (j *judge) marked(tid int, mark int32) verdict {
	switch mark {
	case markPrepared:
		j.prepared.Store(true)
	case markOwnSeed:
		return verdict{why: "it gives a generator a seed of its own while it starts, which may be the time", tooLate: true}
	case markHashing:
		j.hashing = tid
	case markHashed:
		j.hashing = 0
	}
	return verdict{}
}

func (j *judge) isHashSeed(tid int, size uint64, flags uint32) bool {
	switch {
	case size == 0: // It asks whether the call exists.
		return true
	case size == hashSeedBytes && tid == j.hashing:
		j.hashing = 0
		return true
	case flags == unix.GRND_INSECURE:
		return size == rustHashBytes
	}
	return !j.prepared.Load() && flags == unix.GRND_NONBLOCK && (size == mallocKeyBytes || size == mimallocKeyBytes || size == pythonHashBytes)
}

// isReplaced reports whether a draw is for a generator that the server will never use: one
// of Node's, which the script replaces, or one of the chore that becomes the server.
func (j *judge) isReplaced() bool {
	if j.prepared.Load() {
		return false
	}
	program := j.program()
	return program == "node" || program == "nodejs" || j.runsAgent()
}

// runsAgent goes by the file, whose name differs between the drivers.
func (j *judge) runsAgent() bool {
	program, _ := os.Stat(fmt.Sprintf("/proc/%d/exe", j.pid))
	agent, _ := os.Stat("/proc/self/exe")
	return os.SameFile(program, agent) // It is false if either is missing.
}

func (j *judge) program() string {
	program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", j.pid))
	return path.Base(program)
}

// startsProgram lets a launcher, such as env, become the server.
func (j *judge) startsProgram(tid int, c call) bool {
	switch c.number {
	case unix.SYS_EXECVE, unix.SYS_EXECVEAT:
		return j.prepared.Load()
	case unix.SYS_CLONE:
		return c.args[0]&unix.CLONE_THREAD == 0
	case unix.SYS_CLONE3:
		var flags [8]byte
		_, err := unix.PtracePeekData(tid, uintptr(c.args[0]), flags[:])
		return err != nil || binary.NativeEndian.Uint64(flags[:])&unix.CLONE_THREAD == 0
	}
	return slices.Contains(forkCalls, uint32(c.number))
}

func (j *judge) stopAt(why string) verdict {
	if j.prepared.Load() {
		return verdict{why: why}
	}
	return j.unprepared()
}

func (j *judge) unprepared() verdict {
	return verdict{why: fmt.Sprintf("it runs %q in a way that hides its random draws", j.program()), tooLate: true}
}
