package ondemand

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/sandboxes/nodes"
)

const (
	maxTableBytes = 4 << 20
	maxPorts      = 100
	peekPatience  = 2 * time.Second
)

// Has reports whether a tenant has a running or paused sandbox with an ID.
func (s *Service) Has(tenantID, id string) bool {
	return s.lookup(Caller{TenantID: tenantID}, id) != nil
}

// Dial connects to a port on a sandbox's loopback, and resumes it if need be. The
// connection ends with a pause, a snapshot or a fork.
func (s *Service) Dial(ctx context.Context, tenantID, id string, port uint16) (conn net.Conn, err error) {
	err = s.use(ctx, Caller{TenantID: tenantID}, id, func(box *nodes.Sandbox) (err error) {
		conn, err = box.DialPort(ctx, port)
		return err
	})
	return conn, err
}

// Ports returns the TCP ports that a sandbox says it listens on. It resumes nothing,
// and has none to report for one that is paused or slow to answer.
func (s *Service) Ports(ctx context.Context, by Caller, id string) []uint16 {
	ctx, cancel := context.WithTimeout(ctx, peekPatience)
	defer cancel()
	var tables strings.Builder
	if l := s.lookup(by, id); l != nil {
		_ = l.change(ctx, func(box *nodes.Sandbox) error {
			for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
				if box != nil {
					_ = box.ReadFile(ctx, table, &tables, maxTableBytes)
				}
			}
			return nil
		})
	}
	return listening(tables.String())
}

// listening reads the kernel's tables of sockets.
func listening(tables string) []uint16 {
	const listen = "0A"
	ports := []uint16{}
	for line := range strings.Lines(tables) {
		if fields := strings.Fields(line); len(fields) > 3 && fields[3] == listen && len(ports) < maxPorts {
			_, hex, _ := strings.Cut(fields[1], ":")
			if port, err := strconv.ParseUint(hex, 16, 16); err == nil && port > 0 && !slices.Contains(ports, uint16(port)) {
				ports = append(ports, uint16(port))
			}
		}
	}
	slices.Sort(ports)
	return ports
}
