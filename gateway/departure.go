package gateway

import (
	"sync"

	"bulkhead/audit"
)

// departure is the step at which a request leaves for its server. It happens at most once, never
// after the call has ended, and only with the call in the journal. So whatever a server gets is on
// record, and a record names a sandbox, and is billed, only if that sandbox was sent the call.
type departure struct {
	call   *call
	record audit.Record

	mu sync.Mutex
	// begun is set as the request leaves, and missed if it then could not be written.
	begun          *audit.Begun
	missed, closed bool
}

// depart readies the record of a request that a job is about to send. It returns nil for one that needs none.
func (c *call) depart(j *job, continues bool) *departure {
	if !isAudited(c.m.method) {
		return nil
	}
	d := &departure{call: c, record: c.describe(c.ruling), closed: true}
	d.record.Version, d.record.Sandbox, d.record.Continues = j.process.runs(), j.process.entry().ID(), continues
	c.update(func() { c.departure, d.closed = d, false })
	return d
}

// leave reports whether the request may go. Its first byte follows at once.
func (d *departure) leave() bool {
	var err error
	d.mu.Lock()
	if d.begun == nil && !d.closed {
		d.begun, err = d.call.space.config.Audit.Begin(d.record)
	}
	open := d.begun != nil
	d.mu.Unlock()
	if err != nil {
		d.call.space.config.Log.Error("A call was not sent, because it could not be recorded", "tenant", d.record.TenantID, "error", err)
		d.call.conclude(failf(codeInternal, "Bulkhead could not write this call's audit record, so it did not send the call to its server. The operator's log has the cause."))
	}
	return open
}

// miss notes that the server's input was closed.
func (d *departure) miss() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		d.missed = true
	}
}

// close settles whether the request left. Its fields don't change after that. d may be nil.
func (d *departure) close() {
	if d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.closed = true
	}
}
