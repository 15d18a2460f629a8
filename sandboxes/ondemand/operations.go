package ondemand

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// Spec asks for a sandbox. Every field is optional.
type Spec struct {
	Template   string `json:"template"`
	Snapshot   string `json:"snapshot"`
	TTLSeconds *int   `json:"ttl_seconds"`
	Limits     Limits `json:"limits"`
	Egress     Egress `json:"egress"`

	OnTTL    string            `json:"on_ttl,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Secrets  []Binding         `json:"secrets,omitempty"`
}

// Create starts a sandbox. With the idempotency key of an earlier call, it returns
// that one's instead.
func (s *Service) Create(ctx context.Context, by Caller, idempotencyKey string, spec Spec) (Sandbox, error) {
	made, err := s.add(ctx, by, idempotencyKey, spec, 1, func(record *Sandbox) (_ []*nodes.Sandbox, err error) {
		ttl, err := lifetime(spec.TTLSeconds, DefaultTTL)
		if err := cmp.Or(err, CheckEnv(spec.Env), checkMetadata(spec.Metadata), s.checkSecrets(by, spec)); err != nil {
			return nil, err
		}
		if record.OnTTL = cmp.Or(spec.OnTTL, Kill); record.OnTTL != Kill && record.OnTTL != Pause {
			return nil, fault.BadField("on_ttl", "on_ttl must be %q or %q.", Kill, Pause)
		}
		if record.Egress, record.Rules, err = s.resolve(ctx, by, spec.Egress); err != nil {
			return nil, err
		}
		record.Metadata, record.Secrets = merged(spec.Metadata), append([]Binding{}, spec.Secrets...)
		box, err := s.start(ctx, by, spec, record)
		if err != nil {
			return nil, err
		}
		if err := s.trustBroker(ctx, box, *record); err != nil {
			box.Destroy()
			return nil, err
		}
		record.Setup.Env = merged(record.Setup.Env, spec.Env)
		record.live(ttl)
		return []*nodes.Sandbox{box}, nil
	})
	if err != nil {
		return Sandbox{}, err
	}
	return made[0], nil
}

// merged is never nil, and the later maps win.
func merged(all ...map[string]string) map[string]string {
	result := map[string]string{}
	for _, one := range all {
		maps.Copy(result, one)
	}
	return result
}

// live gives it a TTL from now.
func (s *Sandbox) live(ttl time.Duration) {
	s.ExpiresAt, s.TTLSeconds = now().Add(ttl), int(ttl.Seconds())
}

func (s *Service) start(ctx context.Context, by Caller, spec Spec, record *Sandbox) (*nodes.Sandbox, error) {
	if spec.Snapshot == "" {
		record.Template = cmp.Or(spec.Template, BaseTemplate)
		box, err := s.startTemplate(ctx, record, spec.Limits)
		if err == nil {
			box.SetEgress(s.rules(*record))
		}
		return box, err
	}
	if spec.Template != "" || spec.Limits != (Limits{}) {
		return nil, fault.BadField("snapshot", "A snapshot has its own template and limits, so give neither with it.")
	}
	snapshot, err := s.Snapshot(ctx, by, spec.Snapshot)
	if err != nil {
		return nil, err
	}
	record.Template, record.SnapshotID, record.Limits, record.Setup = snapshot.Template, snapshot.ID, snapshot.Limits, snapshot.Setup
	return s.config.Runtime.Restore(ctx, by.TenantID, snapshot.StateID, s.rules(*record), nodes.Payer("", by.KeyID))
}

// ForkSpec asks for copies of a sandbox.
type ForkSpec struct {
	// Count is 1 if it is not given.
	Count *int `json:"count"`
	// TTLSeconds is what the parent has left if it is not given.
	TTLSeconds *int `json:"ttl_seconds"`
}

// Fork starts copies of a sandbox, with its memory, files, egress rules and secrets: all that
// were asked for, or none.
func (s *Service) Fork(ctx context.Context, by Caller, idempotencyKey, id string, spec ForkSpec) ([]Sandbox, error) {
	count := 1
	if spec.Count != nil {
		count = *spec.Count
	}
	if count < 1 || count > MaxCopies {
		return nil, fault.BadField("count", "count must be between 1 and %d.", MaxCopies)
	}
	return s.add(ctx, by, idempotencyKey, []any{id, spec}, count, func(record *Sandbox) (copies []*nodes.Sandbox, err error) {
		err = s.alone(ctx, by, id, func(l *live) error {
			ttl, err := lifetime(spec.TTLSeconds, 0)
			if err != nil {
				return err
			}
			box, err := l.resume()
			if err != nil {
				return err
			}
			parent := l.record
			if len(parent.Secrets) > 0 && by.NoSecrets {
				return errNoSecrets
			}
			record.Metadata, record.Secrets, record.Setup, record.OnTTL, record.TTLSeconds = parent.Metadata, parent.Secrets, parent.Setup, parent.OnTTL, parent.TTLSeconds
			record.Template, record.ParentID, record.Limits, record.Egress, record.Rules = parent.Template, parent.ID, parent.Limits, parent.Egress, parent.Rules
			copies, err = box.Fork(ctx, count, s.rules(parent), nodes.Payer("", by.KeyID))
			if record.ExpiresAt = parent.ExpiresAt; ttl > 0 {
				record.live(ttl)
			}
			return err
		})
		return copies, err
	})
}

// add stores and adopts the count machines that start returns, which also fills in
// what their records share.
func (s *Service) add(ctx context.Context, by Caller, idempotencyKey string, request any, count int, start func(*Sandbox) ([]*nodes.Sandbox, error)) ([]Sandbox, error) {
	if err := s.permit(ctx, by); err != nil {
		return nil, err
	}
	return once(ctx, s, by, idempotencyKey, request, func(receipt Receipt) (records []Sandbox, err error) {
		release, err := s.admit(by.TenantID, count)
		if err != nil {
			return nil, err
		}
		defer release()
		record := Sandbox{TenantID: by.TenantID, KeyID: by.KeyID, KeyName: by.KeyName, State: Running, Receipt: receipt}
		boxes, err := start(&record)
		if err != nil {
			return nil, explainStart(err)
		}
		for _, box := range boxes {
			record.ID, record.Driver, record.CreatedAt = box.ID(), box.Driver(), now()
			records = append(records, record)
		}
		write, cancel := steady()
		defer cancel()
		err = s.config.DB.WithContext(write).Create(&records).Error
		for i, box := range boxes {
			if err != nil {
				box.Destroy()
			} else {
				s.adopt(records[i], box)
			}
		}
		return records, err
	})
}

// admit counts sandboxes against the tenant's limit until they are live.
func (s *Service) admit(tenantID string, count int) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return nil, errStopping
	}
	if len(s.live[tenantID])+s.starting[tenantID]+count > MaxSandboxes {
		return nil, fault.New(fault.Conflict, "too_many_sandboxes", "A tenant may have %d sandboxes, running or paused. Kill one first.", MaxSandboxes)
	}
	s.starting[tenantID] += count
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.starting[tenantID] -= count
	}, nil
}

func explainStart(err error) error {
	if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		return fault.New(fault.Unavailable, "sandbox_failed", "The sandbox did not start. %s", ended.Reason)
	}
	return err
}

// change runs while nothing else changes a sandbox, and returns the sandbox as that leaves it.
func (s *Service) change(ctx context.Context, by Caller, id string, change func(*live) error) (Sandbox, error) {
	l, err := s.find(ctx, by, id)
	if err != nil {
		return Sandbox{}, err
	}
	err = l.change(ctx, func(*nodes.Sandbox) error { return change(l) })
	return l.describe(), err
}

// Extend makes a sandbox end, or pause, that many seconds from now, be that sooner or later.
func (s *Service) Extend(ctx context.Context, by Caller, id string, seconds int) (Sandbox, error) {
	ttl, err := lifetime(&seconds, 0)
	if err = cmp.Or(err, s.permit(ctx, by)); err != nil {
		return Sandbox{}, err
	}
	return s.change(ctx, by, id, func(l *live) error {
		err := l.update(func(r *Sandbox) { r.live(ttl) })
		if l.ended() { // It has just run out.
			return l.errEnded()
		}
		return err
	})
}

// SetEgress replaces a sandbox's rules, and cuts the connections that they don't allow.
func (s *Service) SetEgress(ctx context.Context, by Caller, id string, egress Egress) (Sandbox, error) {
	if _, err := s.find(ctx, by, id); err != nil {
		return Sandbox{}, err
	}
	egress, rules, err := s.resolve(ctx, by, egress)
	if err != nil {
		return Sandbox{}, err
	}
	return s.change(ctx, by, id, func(l *live) error {
		if box, changed := l.box(), l.record; box != nil {
			changed.Rules = rules
			box.SetEgress(s.rules(changed))
		}
		return l.update(func(r *Sandbox) { r.Egress, r.Rules = egress, rules })
	})
}

// Pause stores a sandbox and stops it. Its TTL runs on.
func (s *Service) Pause(ctx context.Context, by Caller, id string) (paused Sandbox, err error) {
	err = s.alone(ctx, by, id, func(l *live) error {
		err := l.pause(ctx)
		paused = l.describe()
		return err
	})
	return paused, err
}

// Suspend implements nodes.Attendant. It pauses the sandbox, whatever that cuts short.
func (s *Service) Suspend(tenantID, id string, why error) {
	if l := s.lookup(Caller{TenantID: tenantID}, id); l != nil {
		l.pauseUnasked(why)
	}
}

// Lull implements nodes.Attendant for a worker that drains. It pauses the sandbox once no command or transfer
// is in progress, if that comes within ctx. It reports false if there is no such sandbox.
func (s *Service) Lull(ctx context.Context, tenantID, id string) bool {
	by := Caller{TenantID: tenantID}
	if s.lookup(by, id) == nil {
		return false
	}
	_ = s.alone(ctx, by, id, func(l *live) error { return l.pause(s.open) }) // The worker asks again.
	return true
}

// Resume starts a paused sandbox again, as any use of it does.
func (s *Service) Resume(ctx context.Context, by Caller, id string) (Sandbox, error) {
	return s.change(ctx, by, id, func(l *live) error {
		_, err := l.resume()
		return explainStart(err)
	})
}

// Kill ends a sandbox. It may be repeated.
func (s *Service) Kill(ctx context.Context, by Caller, id string) error {
	if l := s.lookup(by, id); l != nil {
		l.end("It was killed.")
		return nil
	}
	_, err := s.Get(ctx, by, id)
	return err
}
