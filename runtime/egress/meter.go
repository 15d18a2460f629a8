package egress

import (
	"net"
	"sync"
	"time"

	"bulkhead/runtime/sandbox"
)

const (
	// maxPiece is the most that is moved at once, so that pacing stays smooth.
	maxPiece = 32 << 10
	// reportDelay is how far the events of an open connection may lag.
	reportDelay = time.Second
)

// meter is the guest's side of a flow. It paces and counts every byte.
type meter struct {
	net.Conn
	flow   *flow
	target string

	mu             sync.Mutex
	sent, received int64
	due            *time.Timer
}

func newMeter(f *flow) *meter {
	m := &meter{Conn: f.guest, flow: f, target: f.pass.show(f.target)}
	f.pass.report(sandbox.EgressEvent{Target: m.target, Connections: 1})
	return m
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p[:min(len(p), maxPiece)])
	if n > 0 {
		if err := m.flow.pass.bandwidth.WaitN(m.flow.ctx, n); err != nil {
			return 0, err
		}
		m.count(&m.sent, n)
	}
	return n, err
}

func (m *meter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		n := min(len(p)-written, maxPiece)
		if err = m.flow.pass.bandwidth.WaitN(m.flow.ctx, n); err == nil {
			n, err = m.Conn.Write(p[written:][:n])
			written += n
			m.count(&m.received, n)
		}
	}
	return written, err
}

func (m *meter) count(total *int64, n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	*total += int64(n)
	if m.due == nil {
		m.due = time.AfterFunc(reportDelay, m.flush)
	}
}

func (m *meter) flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.due != nil {
		m.due.Stop()
		m.flow.pass.report(sandbox.EgressEvent{Target: m.target, Sent: m.sent, Received: m.received})
		m.sent, m.received, m.due = 0, 0, nil
	}
}
