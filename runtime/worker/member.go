package worker

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/keyfile"
	"bulkhead/internal/periodic"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/instance"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// These are in the data folder of a cluster's worker.
const (
	volumeName   = "volume.id"
	drainingName = "draining"
)

const (
	lookEvery = 500 * time.Millisecond
	// unattendedGrace is how long sandboxes keep their way out with no front, which could not withdraw
	// it. With rpc.ServerPatience, that is less than rpc.ClientPatience.
	unattendedGrace = 3 * time.Second
	// keepCopies is how long a state or a part that is also in the bucket stays on the disk unused.
	keepCopies = time.Hour
	// noFrontPatience is how long a stop waits for a front, without which nothing can be put to sleep.
	noFrontPatience = 20 * time.Second
)

// Cluster makes a worker one of many.
type Cluster struct {
	// Listen is called once the worker is ready. Its listener must admit only fronts.
	Listen func() (net.Listener, error)
	Parts  *bucket.Parts
	Name   string
	// DrainTimeout is how long the calls in flight have to end once a drain begins.
	DrainTimeout time.Duration
}

// member is what a worker does only in a cluster.
type member struct {
	*Worker
	// draining is when the drain began, or nil.
	draining atomic.Pointer[time.Time]
	stopping atomic.Bool
	// leaving has the sandboxes with an attempt to leave under way.
	leaving  sync.Map
	attempts sync.WaitGroup

	// These belong to look.
	told       node.Load
	attendedAt map[*front]time.Time
}

func (w *Worker) join() error {
	dir := w.cfg.Instance.DataDir
	volume, err := keyfile.ReadOrCreate(filepath.Join(dir, volumeName))
	if err != nil {
		return err
	}
	m := &member{Worker: w, attendedAt: map[*front]time.Time{}}
	w.member, w.info.Volume, w.info.Name = m, hex.EncodeToString(volume[:12]), w.cfg.Cluster.Name
	if _, missing := os.Stat(filepath.Join(dir, drainingName)); missing == nil {
		m.draining.Store(new(time.Now()))
	}
	listener, err := w.cfg.Cluster.Listen()
	if err != nil {
		return err
	}
	var tasks periodic.Tasks
	tasks.Every(lookEvery, m.look, nil)
	tasks.Every(trimEvery, m.trim, periodic.Log(w.cfg.Log, "The worker's copies of what is in the bucket were not kept in order"))
	w.close.Do(m.attempts.Wait)
	w.close.Do(tasks.Stop)
	w.close.Do(w.api().Serve(listener))
	return nil
}

func (m *member) setDraining(on bool) error {
	path := filepath.Join(m.cfg.Instance.DataDir, drainingName)
	if on {
		m.draining.CompareAndSwap(nil, new(time.Now()))
		m.fronts.Tell(node.Event{Load: new(m.load())})
		return os.WriteFile(path, nil, 0o600)
	}
	if !m.stopping.Load() {
		m.draining.Store(nil)
		m.fronts.Tell(node.Event{Load: new(m.load())})
	}
	return os.RemoveAll(path)
}

func (m *member) look(ctx context.Context) error {
	load := m.load()
	if load != m.told || load.Draining {
		m.fronts.Tell(node.Event{Load: &load})
	}
	// A sandbox leaves only once the fronts have heard of the drain, or it might wake here again.
	if since := m.draining.Load(); since != nil && m.told.Draining {
		for _, s := range m.handedOver() {
			m.sendAway(ctx, s, time.Since(*since) < m.cfg.Cluster.DrainTimeout)
		}
	}
	m.told = load
	for _, f := range m.fronts {
		if at, open := m.attendedAt[f]; f.attended() {
			m.attendedAt[f] = time.Now()
		} else if open && time.Since(at) > unattendedGrace {
			delete(m.attendedAt, f)
			m.cutOff(f)
		}
	}
	return nil
}

func (m *member) sendAway(ctx context.Context, s *instance.Sandbox, patient bool) {
	if _, underWay := m.leaving.LoadOrStore(s, true); !underWay {
		m.attempts.Go(func() {
			defer m.leaving.Delete(s)
			s.Leave(ctx, patient)
		})
	}
}

// cutOff takes the network from a shard's sandboxes, which its front may have given up and started
// again elsewhere. The next session sets the rules of those that it keeps.
func (m *member) cutOff(f *front) {
	f.beginning.Lock()
	defer f.beginning.Unlock()
	if f.attended() {
		return
	}
	m.host.Egress.SetRules(nil, f.shard.Has)
	for _, s := range m.host.Running() {
		if f.shard.Has(s.Ref().Tenant) {
			s.Pass().SetOwn(sandbox.Egress{Block: s.Pass().Own().Block})
		}
	}
}

func (m *member) trim(ctx context.Context) error {
	cutoff := time.Now().Add(-keepCopies)
	if _, over := m.budget.last(); over > 0 {
		cutoff = time.Now().Add(-trimEvery)
	}
	return errors.Join(m.host.States.Trim(cutoff), m.cfg.Cluster.Parts.Trim(ctx, cutoff), m.host.Images.Keep(ctx))
}

// Drain comes before the Close of a cluster's worker. It returns once every sandbox is asleep and every
// data folder is in the bucket, or else with what is left.
func (w *Worker) Drain(ctx context.Context) error {
	m := w.member
	m.stopping.Store(true)
	m.draining.CompareAndSwap(nil, new(time.Now()))
	m.fronts.Tell(node.Event{Load: new(m.load())})
	// Twice, since a start may be on its way here, and the last sleep's reply on its way back.
	for quiet, attendedAt := 0, time.Now(); quiet < 2; {
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
		}
		if slices.ContainsFunc(w.fronts, (*front).attended) {
			attendedAt = time.Now()
		}
		awake, folders := len(w.handedOver()), w.host.Folders.Unpublished()
		if quiet++; awake+folders == 0 {
			continue
		}
		if quiet = 0; ctx.Err() != nil || time.Since(attendedAt) > noFrontPatience {
			return fmt.Errorf("%d sandboxes are still awake, and %d data folders are on this worker's volume alone", awake, folders)
		}
	}
	return nil
}
