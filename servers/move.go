package servers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/internal/shard"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// RollOut gives each named server a new version with the reviewed lock, and accepts the
// reviewed definitions in person's name. Whatever else it presents waits for its tenant.
// It returns the servers that it changed, also beside an error.
func (s *Rollouts) RollOut(ctx context.Context, id, person string, serverIDs []string) ([]Member, error) {
	return s.eachMember(ctx, Move{ID: id, Person: person, Servers: serverIDs}, func(tx *gorm.DB, r rolloutRow, m Member, server *store.ServerRow) error {
		if m.After != 0 || server.ServingVersion != server.Version {
			return fault.New(fault.Conflict, "server_changed", "%s/%s was left as it is: it was upgraded already, or its newest version does not serve.", m.Tenant, m.Server)
		}
		current, err := s.store.FindVersion(ctx, m.TenantID, m.ServerID, server.Version)
		if err != nil {
			return err
		}
		sourceID, err := s.upgradeSource(tx, r, m.TenantID, current.SourceID)
		if err == nil {
			err = s.store.AddVersion(ctx, tx, server, sourceID, current.Settings)
		}
		if err == nil {
			err = s.acceptReviewed(tx, r, *server, person)
		}
		if err != nil {
			return err
		}
		return tx.Exec(`INSERT INTO rollout_servers VALUES (?, ?, ?, ?, ?)`, r.ID, m.TenantID, m.ServerID, m.Version, server.Version).Error
	})
}

// RollBack makes each named server's version from before the rollout its newest again.
func (s *Rollouts) RollBack(ctx context.Context, id string, serverIDs []string) ([]Member, error) {
	return s.eachMember(ctx, Move{ID: id, Back: true, Servers: serverIDs}, func(tx *gorm.DB, r rolloutRow, m Member, server *store.ServerRow) error {
		if !m.Upgraded() {
			return fault.New(fault.Conflict, "server_changed", "%s/%s was left as it is: this upgrade is not its newest version.", m.Tenant, m.Server)
		}
		old, err := s.store.KeptVersion(ctx, *server, m.Before)
		if err == nil {
			err = s.store.AddVersion(ctx, tx, server, old.SourceID, old.Settings)
		}
		if err != nil {
			return err
		}
		return tx.Exec(`DELETE FROM rollout_servers WHERE rollout_id = ? AND server_id = ?`, r.ID, m.ServerID).Error
	})
}

// Move is a RollOut or a RollBack, on its way to another shard of a cluster.
type Move struct {
	ID, Person string
	Back       bool
	Servers    []string
}

// Make makes one.
func (s *Rollouts) Make(ctx context.Context, move Move) ([]Member, error) {
	if move.Back {
		return s.RollBack(ctx, move.ID, move.Servers)
	}
	return s.RollOut(ctx, move.ID, move.Person, move.Servers)
}

// eachMember changes each server by itself, and returns the first error.
func (s *Rollouts) eachMember(ctx context.Context, move Move, change func(*gorm.DB, rolloutRow, Member, *store.ServerRow) error) (changed []Member, first error) {
	r, err := s.findRollout(ctx, move.ID)
	if err != nil {
		return nil, err
	}
	members, err := s.Members(ctx, r.Rollout)
	members = slices.DeleteFunc(members, func(m Member) bool { return !slices.Contains(move.Servers, m.ServerID) })
	if err != nil || r.Status != spec.Ready || len(members) == 0 {
		return nil, cmp.Or(err, error(fault.BadField("server", "Choose at least one server, once the review is ready.")))
	}
	others := map[shard.Shard][]Member{}
	for _, m := range members {
		if !s.live.shard.Has(m.TenantID) {
			others[shard.Of(m.TenantID)] = append(others[shard.Of(m.TenantID)], m)
			continue
		}
		err := s.locks.change(ctx, m.TenantID, func(ctx context.Context) error {
			server, err := s.store.FindServer(ctx, m.TenantID, m.Server)
			if err != nil || server.ID != m.ServerID || server.Version != m.Version {
				return cmp.Or(err, error(fault.New(fault.Conflict, "server_changed", "%s/%s was left as it is: its tenant has just changed it.", m.Tenant, m.Server)))
			}
			if err := s.live.commit(ctx, &server, func(tx *gorm.DB) error { return change(tx, r, m, &server) }); err != nil {
				return err
			}
			changed = append(changed, m)
			_, err = s.live.lookup(m.TenantID, m.Server).route.Items.Load(ctx, nil)
			return err
		})
		first = cmp.Or(first, err)
	}
	for _, theirs := range others {
		move.Servers = nil
		for _, m := range theirs {
			move.Servers = append(move.Servers, m.ServerID)
		}
		moved, err := s.elsewhere(ctx, theirs[0].TenantID, move)
		changed, first = append(changed, moved...), cmp.Or(first, err)
	}
	return changed, first
}

// upgradeSource copies a source with another version and that version's packages. The
// rest of it and of its lock stays.
func (s *Rollouts) upgradeSource(tx *gorm.DB, r rolloutRow, tenantID string, sourceID int64) (int64, error) {
	var row store.SourceRow
	var reviewed map[string]json.RawMessage
	if err := errors.Join(tx.Where("tenant_id = ?", tenantID).Take(&row, sourceID).Error, jsondoc.Decode(r.Lock, &reviewed)); err != nil {
		return 0, err
	}
	version := map[string]json.RawMessage{"version": jsondoc.Encode(r.ToVersion)}
	// How the old version was resolved says nothing of the new one.
	unresolved := map[string]json.RawMessage{"resolved_at": json.RawMessage("null")}
	err := errors.Join(overwrite(&row.Source, version), overwrite(&row.Summary, version), overwrite(&row.Lock, unresolved), overwrite(&row.Lock, reviewed))
	if err != nil {
		return 0, err
	}
	if found, err := s.blocklist.Find(row.Summary, row.Lock); found != nil || err != nil {
		return 0, cmp.Or(err, error(cmp.Or(found, &routes.Block{}).Refusal))
	}
	row.ResolvedVersion, row.Install = r.ToVersion, nil
	return store.CopySource(tx, row)
}

// overwrite sets members of a stored object.
func overwrite(document *[]byte, members map[string]json.RawMessage) error {
	all := map[string]json.RawMessage{}
	if err := jsondoc.Decode(*document, &all); err != nil {
		return err
	}
	maps.Copy(all, members)
	*document = jsondoc.Encode(all)
	return nil
}

func (s *Rollouts) acceptReviewed(tx *gorm.DB, r rolloutRow, server store.ServerRow, person string) error {
	var pinned *pins.Pins
	if err := jsondoc.Decode(r.Items, &pinned); err != nil || pinned == nil {
		return err
	}
	reviewed := slices.DeleteFunc(pinned.Items(), func(item pins.Item) bool { return !slices.Contains(r.Review.Digests, item.Digest) })
	return acceptItems(tx, s.live.lookup(server.TenantID, server.Name).route.Items, reviewed, server.Version, person)
}
