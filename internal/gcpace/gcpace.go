// Package gcpace has garbage collected early while there is work with a few very large
// buffers, which would otherwise let the heap grow to twice their size.
package gcpace

import (
	"runtime/debug"
	"sync"
)

const hurriedPercent = 15

// The collector is the process's, and so is this.
var pace struct {
	mu              sync.Mutex
	hurrying, usual int
}

// Shed gives garbage back to the host now, if there is such work. It is for the moment after a large buffer's last use.
func Shed() {
	pace.mu.Lock()
	hurrying := pace.hurrying > 0
	pace.mu.Unlock()
	if hurrying {
		debug.FreeOSMemory()
	}
}

// Hurry lasts until done is called, which also gives what the work left back to the host.
func Hurry() (done func()) {
	pace.mu.Lock()
	defer pace.mu.Unlock()
	if pace.hurrying++; pace.hurrying == 1 {
		pace.usual = debug.SetGCPercent(hurriedPercent)
	}
	return func() {
		debug.FreeOSMemory()
		pace.mu.Lock()
		defer pace.mu.Unlock()
		if pace.hurrying--; pace.hurrying == 0 {
			debug.SetGCPercent(pace.usual)
		}
	}
}
