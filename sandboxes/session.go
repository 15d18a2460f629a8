package sandboxes

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// sessionsPerWrite keeps a statement within PostgreSQL's limit on parameters.
const sessionsPerWrite = 200

// Session is the stored form of a client's MCP session.
type Session struct {
	TenantID string `json:"tenant" gorm:"primaryKey"`
	// Name is unique in the tenant, and doesn't give away the session's id.
	Name  string `json:"name" gorm:"primaryKey"`
	KeyID string `json:"key_id,omitempty"`
	// PersonID or Subject is set if it has a user.
	PersonID string `json:"person_id,omitempty"`
	Subject  string `json:"subject,omitempty"`
	// State is the gateway's own. It is nil in a session that is to be removed.
	State      []byte    `json:"state,omitempty"`
	LastUsedAt time.Time `json:"last_used_at,omitzero"`
	// Shelved says that it is in no front's memory. The rest repeat what State says, for the queries that pick among those.
	Shelved    bool   `json:"shelved,omitempty"`
	ServerID   string `json:"server_id,omitempty"`
	TokenID    string `json:"token_id,omitempty"`
	StateBytes int    `json:"state_bytes,omitempty"`
}

// TableName names the session's table for GORM.
func (Session) TableName() string { return "mcp_sessions" }

type sessionName struct{ tenantID, name string }

// SaveSession puts a session in the journal, and stores it in the background.
func (r *Registry) SaveSession(session Session) {
	name := sessionName{session.TenantID, session.Name}
	r.mu.Lock()
	if r.note(line{Session: &session}); len(r.sessions) < maxUnwrittenSessions {
		r.sessions[name] = session
	} else if _, queued := r.sessions[name]; queued {
		r.sessions[name] = session
	}
	r.mu.Unlock()
	r.nudge()
}

// DropSession is SaveSession for its removal.
func (r *Registry) DropSession(tenantID, name string) {
	r.SaveSession(Session{TenantID: tenantID, Name: name})
}

// flushSessions stores every changed session. Those it can't store stay queued.
func (r *Registry) flushSessions(ctx context.Context) error {
	r.mu.Lock()
	batch := r.sessions
	r.sessions = map[sessionName]Session{}
	r.mu.Unlock()

	saved, dropped := map[string][]Session{}, map[string][]string{}
	for _, session := range batch {
		if session.State != nil {
			saved[session.TenantID] = append(saved[session.TenantID], session)
		} else {
			dropped[session.TenantID] = append(dropped[session.TenantID], session.Name)
		}
	}
	db := r.config.DB.Session(&gorm.Session{Context: ctx, SkipDefaultTransaction: true})
	var err error
	for _, sessions := range saved {
		for some := range slices.Chunk(sessions, sessionsPerWrite) {
			if err == nil || tenantIsGone(err) {
				err = db.Clauses(clause.OnConflict{UpdateAll: true}).Create(&some).Error
			}
		}
	}
	for tenantID, names := range dropped {
		for some := range slices.Chunk(names, sessionsPerWrite) {
			if err == nil || tenantIsGone(err) {
				err = db.Where("tenant_id = ? AND name IN ?", tenantID, some).Delete(&Session{}).Error
			}
		}
	}
	if err == nil || tenantIsGone(err) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, session := range batch {
		if _, newer := r.sessions[name]; !newer {
			r.sessions[name] = session
		}
	}
	return fmt.Errorf("store sessions: %w", err)
}
