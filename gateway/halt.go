package gateway

import (
	"time"
)

// applyBlocks stops a process whose version the operator has blocked, and starts the idle
// time of one that is let go. It needs p.mu held.
func (p *process) applyBlocks() {
	why := p.route.Blocks.Of(p.version)
	if why != nil && !p.halted {
		go p.halt()
	} else if why == nil && p.halted {
		p.lastUsed = time.Now()
	}
	p.halted = why != nil
}

// halt fails the calls in flight and puts the process to sleep, whoever holds it, so that
// it comes back with its memory. One that can't sleep ends. ready wakes none that is barred.
func (p *process) halt() {
	g := p.space.gateway
	for {
		p.mu.Lock()
		why, l, underWay := p.route.Blocks.Of(p.version), p.link, p.change
		var calls []*call
		var others []*job
		for _, j := range p.jobs {
			if j.call != nil {
				calls = append(calls, j.call)
			} else {
				others = append(others, j)
			}
		}
		p.mu.Unlock()
		if why == nil || p.life.Err() != nil {
			return
		}
		for _, c := range calls {
			c.conclude(failWith(why))
		}
		for _, j := range others {
			j.abandon(nil, "blocked")
		}
		if l != nil {
			l.upstream.CutOff()
		}
		if underWay != nil {
			<-underWay.done
			continue
		}
		if l == nil {
			return
		}
		select {
		case g.sleepSlots <- struct{}{}:
		case <-g.life.Done():
			return
		}
		p.sleepBarred(l, why)
		<-g.sleepSlots
	}
}

// sleepBarred goes ahead even if the block was lifted meanwhile: waking gives back the network.
func (p *process) sleepBarred(l *link, why error) {
	p.mu.Lock()
	if p.reason != "" || p.change != nil || p.link != l {
		p.mu.Unlock()
		return
	}
	slept := false
	change := p.begin(func() error {
		slept = p.fallAsleep(l)
		return nil
	})
	p.mu.Unlock()
	if <-change.done; !slept {
		p.fail(why)
	}
}
