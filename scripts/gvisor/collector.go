//go:build ignore

package main

import (
	"runtime/debug"
	"time"
)

// The heap of gVisor's kernel may reach 16 MB, instead of 4, while it starts.
func init() {
	usual := debug.SetGCPercent(400)
	time.AfterFunc(300*time.Millisecond, func() { debug.SetGCPercent(usual) })
}
