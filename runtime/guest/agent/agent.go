// Package agent is PID 1 of every sandbox. It builds the root filesystem, starts
// the server and does the operations of package wire for the host.
//
// It listens and the host dials, so it holds nothing that a snapshot would
// break. It is not a security boundary: the host distrusts it like the rest
// of the guest.
//
// The root of every process is an overlay of these, from the top:
//
//   - The private disk, which has what the server writes.
//   - The system image's reseeding scripts and resolver settings.
//   - The layer of the server's mounts, where only root can see their files until each is bound at its path.
//   - The server's layer, with /srv/server and what its set-up commands wrote.
//   - The layer of its Debian packages.
//   - The base image.
//
// An OCI image takes the place of the last three. All but the private disk are read-only. The system and base
// images are shared by everyone, and the layers by one tenant's copies, or by all the tenants of a published
// server.
package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// Platform is what differs between the kernels that the agent runs on.
type Platform interface {
	// Accept returns the host's next connection.
	Accept() (net.Conn, error)
	// Mount provides /dev, /proc, /sys, wire.ScratchDir and the layers.
	Mount(layers int, limits sandbox.Limits) error
	// MountData puts the data drive at dir, unless wire.DataDriveDir had it.
	MountData(dir string) error
	// Adopt sets the kernel's clock, generator and address.
	Adopt(wire.Identity) error
	// Flush puts all that was written on the private disk, from where it can be recovered.
	Flush()
	// MapsLazily reports whether a restored process has lost its page tables, and
	// mapping its pages again takes no more memory.
	MapsLazily() bool
	// Splices reports whether the kernel can splice between a pipe and a connection of the host's.
	Splices() bool
	// Socket returns the machine's own socket to the host, opened once for each direction,
	// or nils if there is none.
	Socket() (in, out *os.File)
}

type agent struct {
	platform Platform
	children *children
	hooks    *hooks
	epoch    epoch

	backgrounds backgrounds

	mu     sync.Mutex
	conns  map[*wire.Conn]bool
	server *server
}

// Run serves the host until the platform fails.
func Run(platform Platform) error {
	a := &agent{platform: platform, children: newChildren(), hooks: newHooks(), conns: map[*wire.Conn]bool{}}
	for {
		raw, err := platform.Accept()
		if err != nil {
			return err
		}
		conn := wire.NewConn(raw)
		a.mu.Lock()
		a.conns[conn] = true
		a.mu.Unlock()
		go a.serve(conn)
	}
}

// rest is the part of an operation that follows its Reply.
type rest func() error

func (a *agent) serve(conn *wire.Conn) {
	defer func() {
		_ = conn.Close()
		a.mu.Lock()
		delete(a.conns, conn)
		a.mu.Unlock()
	}()
	var req wire.Request
	if conn.Receive(&req) != nil {
		return
	}
	var reply wire.Reply
	then, err := a.begin(conn, req, &reply)
	if err != nil {
		reply.Error = err.Error()
	}
	// From here on, the host learns of a failure by the connection ending early.
	// The rest runs even if the host has left, because it frees what begin took.
	_ = conn.Send(reply)
	if then != nil {
		_ = then()
	}
}

func (a *agent) begin(conn *wire.Conn, req wire.Request, reply *wire.Reply) (rest, error) {
	switch req.Op {
	case wire.OpSetup:
		return nil, a.setup(req.Layers, req.Limits)
	case wire.OpAdopt:
		return nil, a.platform.Adopt(req.Identity)
	case wire.OpRefresh:
		if err := a.platform.Adopt(req.Identity); err != nil {
			return nil, err
		}
		return nil, a.refresh()
	case wire.OpPing:
		return nil, a.epoch.inSource()
	case wire.OpBeforeCopy:
		return nil, a.epoch.beforeCopy()
	case wire.OpQuiesce:
		a.platform.Flush()
		a.closeAllBut(conn)
		return nil, nil
	case wire.OpStart:
		return nil, a.start(req)
	case wire.OpMountData:
		return nil, a.mountData(req.Process.RunsAs())
	case wire.OpWarm:
		if !a.platform.MapsLazily() {
			return nil, nil
		}
		return nil, a.hooks.order(orderWarm, req.Patience, nil)
	case wire.OpSettle, wire.OpAttach, wire.OpDetach, wire.OpWatch:
		return a.beginOnServer(conn, req, reply)
	case wire.OpExec:
		return a.exec(conn, req.Process)
	case wire.OpTerminal:
		return a.terminal(conn, req.Process)
	case wire.OpSpawn:
		return nil, a.spawn(req, reply)
	case wire.OpBackgrounds:
		return a.backgrounds.list(conn)
	case wire.OpFollow, wire.OpFeed, wire.OpSignal, wire.OpResize:
		return a.backgrounds.begin(conn, req, reply)
	case wire.OpNotify:
		return notify(conn, req.Path, req.Recursive)
	case wire.OpWrite:
		return writeFile(conn, req.Path, req.Mode)
	case wire.OpPut:
		return putFile(conn, req.Path, req.Mode)
	case wire.OpList:
		return listFolder(conn, req.Path)
	case wire.OpRemove:
		return nil, removePath(req.Path)
	case wire.OpRead:
		return readFile(conn, req.Path)
	case wire.OpPack:
		return a.pack(conn, diskDir+"/upper")
	case wire.OpPackImage:
		return a.pack(conn, imageDir)
	case wire.OpDial:
		if s := a.started(); s != nil && s.port == req.Port {
			s.awaitListening(nil)
		}
		return dialPort(conn, req.Port)
	}
	return nil, fmt.Errorf("unknown operation %q", req.Op)
}

// started returns the server, or nil.
func (a *agent) started() *server {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.server
}

func (a *agent) beginOnServer(conn *wire.Conn, req wire.Request, reply *wire.Reply) (rest, error) {
	s := a.started()
	switch {
	case s == nil:
		return nil, errors.New("no server was started")
	case req.Op == wire.OpSettle:
		return nil, s.settle(a.hooks, req.Patience, reply)
	case req.Op == wire.OpAttach:
		return s.stdio.attach(conn, reply)
	case req.Op == wire.OpDetach:
		return s.stdio.detach(conn, req.Offset, reply)
	}
	kept, next, _ := s.stderr.Since(req.Offset)
	reply.Offset = next - int64(len(kept))
	return func() error { return s.watch(conn, reply.Offset) }, nil
}

func (a *agent) closeAllBut(keep *wire.Conn) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for conn := range a.conns {
		if conn != keep {
			_ = conn.Close()
		}
	}
}
