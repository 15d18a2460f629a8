package ondemand

import (
	"context"
	"crypto/rand"
	"regexp"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

const maxNameBytes = 200

// idForm is that of sandboxes' and snapshots' IDs.
var idForm = regexp.MustCompile(`^s[bn][a-z2-7]{18}$`)

// Snapshot is a sandbox's memory and files at one moment. It lasts until it is deleted.
type Snapshot struct {
	ID        string    `json:"id"`
	TenantID  string    `json:"-"`
	Name      string    `json:"name"`
	SandboxID string    `json:"sandbox_id"`
	Template  string    `json:"template"`
	Driver    string    `json:"driver"`
	Limits    Limits    `json:"limits" gorm:"serializer:json"`
	KeyID     string    `json:"key_id"`
	CreatedAt time.Time `json:"created_at"`

	StateID string `json:"-"`
	Setup   Setup  `json:"-" gorm:"serializer:json"`
	Receipt `json:"-"`
}

// TableName names the record's table for GORM.
func (Snapshot) TableName() string { return "sandbox_snapshots" }

// TakeSnapshot stores a sandbox, which runs on.
func (s *Service) TakeSnapshot(ctx context.Context, by Caller, idempotencyKey, id, name string) (Snapshot, error) {
	if name != plaintext.Head(name, maxNameBytes) {
		return Snapshot{}, fault.BadField("name", "A snapshot's name must be text of at most %d bytes.", maxNameBytes)
	}
	made, err := once(ctx, s, by, idempotencyKey, []string{id, name}, func(receipt Receipt) (made []Snapshot, err error) {
		// One at a time in a tenant, so that the count holds.
		release, err := s.awaitOthers(ctx, by.TenantID)
		if err != nil {
			return nil, err
		}
		defer release()
		var kept int64
		if err := s.of(ctx, by.TenantID).Model(&Snapshot{}).Count(&kept).Error; err != nil {
			return nil, err
		}
		if kept >= MaxSnapshots {
			return nil, fault.New(fault.Conflict, "too_many_snapshots", "A tenant may keep %d snapshots. Delete one first.", MaxSnapshots)
		}
		err = s.alone(ctx, by, id, func(l *live) (err error) {
			snapshot := Snapshot{
				ID: "sn" + strings.ToLower(rand.Text()[:18]), TenantID: by.TenantID, Name: name, SandboxID: id, Template: l.record.Template,
				Driver: l.record.Driver, Limits: l.record.Limits, KeyID: by.KeyID, CreatedAt: now(), Receipt: receipt, Setup: l.record.Setup,
			}
			box, err := l.resume()
			if err != nil {
				return err
			}
			if snapshot.StateID, err = box.Save(ctx); err != nil {
				return err
			}
			write, cancel := steady()
			defer cancel()
			if err = s.config.DB.WithContext(write).Create(&snapshot).Error; err != nil {
				s.config.Runtime.States.Discard(by.TenantID, snapshot.StateID)
			} else {
				s.bill(snapshot)
			}
			made = []Snapshot{snapshot}
			return err
		})
		return made, err
	})
	if err != nil {
		return Snapshot{}, err
	}
	return made[0], nil
}

// Snapshots returns them all, newest first.
func (s *Service) Snapshots(ctx context.Context, by Caller) (list []Snapshot, err error) {
	err = s.of(ctx, by.TenantID).Order("created_at DESC").Find(&list).Error
	return slices.DeleteFunc(list, func(snapshot Snapshot) bool { return !by.sees(snapshot.KeyID) }), err
}

// Snapshot returns one, or a NotFound fault.
func (s *Service) Snapshot(ctx context.Context, by Caller, id string) (Snapshot, error) {
	var found []Snapshot
	if idForm.MatchString(id) {
		if err := s.of(ctx, by.TenantID).Where("id = ?", id).Find(&found).Error; err != nil {
			return Snapshot{}, err
		}
	}
	if len(found) == 0 || !by.sees(found[0].KeyID) {
		return Snapshot{}, fault.New(fault.NotFound, "snapshot_not_found", "There is no snapshot %.64q.", id)
	}
	return found[0], nil
}

// DeleteSnapshot leaves the sandboxes that were made from it running.
func (s *Service) DeleteSnapshot(ctx context.Context, by Caller, id string) error {
	snapshot, err := s.Snapshot(ctx, by, id)
	if err == nil {
		err = s.of(ctx, by.TenantID).Delete(&snapshot).Error
	}
	if err == nil {
		s.unbill(snapshot)
		s.config.Runtime.States.Discard(by.TenantID, snapshot.StateID)
	}
	return err
}

// Open starts a copy of a snapshot that reaches nothing and is on no record, for a
// build. The caller destroys it.
func (s *Service) Open(ctx context.Context, tenantID, id string, whom nodes.For) (Snapshot, *nodes.Sandbox, error) {
	snapshot, err := s.Snapshot(ctx, Caller{TenantID: tenantID}, id)
	if err != nil {
		return snapshot, nil, err
	}
	box, err := s.config.Runtime.Restore(ctx, tenantID, snapshot.StateID, sandbox.Egress{}, whom)
	return snapshot, box, err
}
