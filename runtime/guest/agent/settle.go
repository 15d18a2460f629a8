package agent

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"bulkhead/runtime/guest/wire"
)

// A kernel has no event for "this pipe was emptied", "this port is open" or "these
// processes are idle", so this polls, and only while a server starts.
const (
	settleTick = 10 * time.Millisecond
	idleTime   = 150 * time.Millisecond
)

// settle finds the moment for the snapshot: where the server is held, or else where it is idle.
// For a server that has been released, it only waits for the latter.
func (s *server) settle(h *hooks, patience time.Duration, reply *wire.Reply) error {
	t := s.tracer
	if !t.following() {
		return s.awaitIdle(patience, nil, reply)
	}
	if err := s.awaitIdle(patience, t.held, reply); err != nil || *reply != (wire.Reply{}) {
		return err
	}
	if !isClosed(t.held) {
		if err := h.order(orderShrink, patience, t.held); err != nil {
			reply.Unseedable = err.Error()
		}
	}
	t.frozen.Store(true)
	var found verdict
	if isClosed(t.held) {
		found = t.verdict
	} else if !t.judge.prepared.Load() {
		found = t.judge.unprepared()
	}
	if found.tooLate {
		reply.Unseedable = found.why
	} else {
		reply.Held = found.why
	}
	return nil
}

func isClosed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// awaitIdle doesn't speak to the server. It waits until wire.Probe has been read.
func (s *server) awaitIdle(patience time.Duration, stop <-chan struct{}, reply *wire.Reply) error {
	var listening, busy time.Time
	if s.port != 0 {
		s.awaitListening(stop)
		listening, busy = time.Now(), time.Now()
	} else if !s.probed {
		s.probed = s.stdio.probe()
	}
	var ticks uint64
	for listening.IsZero() || time.Since(busy) < idleTime && time.Since(listening) < patience {
		select {
		case <-s.drained:
			// A server that parses each read as a whole message chokes on the space, and
			// works without it.
			if read, err := s.stdio.inputRead(); s.probed && (!listening.IsZero() || err == nil && read) {
				reply.Unseedable = "it exited after reading white space on its standard input"
				return nil
			}
			reply.Exit = &s.exit
			return nil
		case <-stop:
			return nil
		case <-time.After(settleTick):
		}
		if listening.IsZero() {
			read, err := s.stdio.inputRead()
			if err != nil {
				return err
			}
			if read {
				listening, busy = time.Now(), time.Now()
			}
			continue
		}
		var now uint64
		living := processes()
		if len(living) == 0 || isClosed(s.exited) {
			busy = time.Now() // A server that has exited is not idle, however long its output takes to drain.
		}
		for _, p := range living {
			// On a busy host, one that waits for a processor uses no time.
			if now += p.ticks; p.runnable {
				busy = time.Now()
			}
		}
		if now != ticks {
			ticks, busy = now, time.Now()
		}
	}
	return nil
}

// awaitListening returns once the server has listened on its port, or has exited, or stop is closed.
func (s *server) awaitListening(stop <-chan struct{}) {
	for !s.listened.Load() {
		if conn, err := dialLoopback(s.port); err == nil {
			s.listened.Store(true)
			_ = conn.Close()
			return
		}
		select {
		case <-s.exited:
			return
		case <-stop:
			return
		case <-time.After(settleTick):
		}
	}
}

type processState struct {
	ticks    uint64 // of CPU time used
	runnable bool
}

// processes lists the living processes but the agent and the kernel's threads.
func processes() []processState {
	// Fields of /proc/PID/stat, counted from the one after the name.
	const state, parent, userTime, systemTime = 0, 1, 11, 12
	var list []processState
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, err := os.ReadFile(path)
		closing := bytes.LastIndexByte(stat, ')')
		if err != nil || closing < 0 {
			continue
		}
		fields := bytes.Fields(stat[closing+1:])
		if len(fields) <= systemTime || string(fields[state]) == "Z" || isKernel(string(fields[parent])) {
			continue
		}
		user, _ := strconv.ParseUint(string(fields[userTime]), 10, 64)
		system, _ := strconv.ParseUint(string(fields[systemTime]), 10, 64)
		list = append(list, processState{user + system, bytes.ContainsAny(fields[state], "RDtT")}) // D waits for a disk, and the last two for the tracer.
	}
	return list
}

// isKernel reports whether a process with this parent is the agent or a kernel
// thread: those have no parent, or one that has none and isn't the agent.
func isKernel(parent string) bool {
	if parent == "0" || parent == "1" {
		return parent == "0"
	}
	stat, _ := os.ReadFile("/proc/" + parent + "/stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	return len(fields) > 1 && string(fields[1]) == "0"
}
