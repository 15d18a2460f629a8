package session

import (
	"encoding/json"

	"bulkhead/gateway/backend"
	"bulkhead/sandboxes"
	"bulkhead/tenants"
)

// stored is the State of a sandboxes.Session, and so a stored format.
type stored struct {
	Transport     Transport      `json:"transport"`
	Labelled      bool           `json:"labelled,omitempty"`
	ServerID      string         `json:"server_id,omitempty"`
	Bound         bool           `json:"bound,omitempty"`
	Hello         string         `json:"hello,omitempty"`
	Revision      string         `json:"revision,omitempty"`
	Level         string         `json:"level,omitempty"`
	Subscriptions []subscription `json:"subscriptions,omitempty"`
	TokenID       string         `json:"token_id,omitempty"`
	Conversation  string         `json:"conversation,omitempty"`
	// Client is a digest of the name by which a stateless client with no label is told apart.
	Client        *string `json:"client,omitempty"`
	ReadPrivateAt int64   `json:"read_private_at,omitempty"`
	Toolset       string  `json:"toolset,omitempty"`
	// Deferred is as in bridge.Client, and Foretold as in backend.Client.
	Deferred bool     `json:"deferred,omitempty"`
	Foretold []string `json:"foretold,omitempty"`
}

// Save implements backend.Session.
func (s *Session) Save() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.save()
}

// save needs s.mu held.
func (s *Session) save() {
	c, traits := s.client, transports[s.transport]
	if s.reason != "" || !traits.stored || !s.peer.Ready() {
		return
	}
	state, _ := json.Marshal(stored{ // Plain data.
		s.transport, traits.byLabel && !c.Mixed, c.ServerID, c.Bound(), string(s.peer.Greeting), s.peer.Revision, s.peer.Level, s.subscriptions,
		c.TokenID, c.Conversation, s.clientName, s.history.ReadPrivateAt(), s.toolset, s.peer.Deferred, c.Foretold(),
	})
	s.clock.saved = s.clock.used
	s.table.config.Records.SaveSession(sandboxes.Session{
		TenantID: s.table.tenantID, Name: c.Name, KeyID: c.KeyID, PersonID: c.User.PersonID, Subject: c.User.Subject, State: state, LastUsedAt: s.clock.used,
		Shelved: s.shelving, ServerID: c.ServerID, TokenID: c.TokenID, StateBytes: s.charged,
	})
}

// Inherit takes up a session that an earlier run left. Settle must follow.
func (t *Table) Inherit(left sandboxes.Session) {
	s := t.restore(left)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.insert(s)
}

// restore returns a session that is in no table yet. One that can't be read has no transport.
func (t *Table) restore(left sandboxes.Session) *Session {
	var state stored
	if json.Unmarshal(left.State, &state) != nil {
		state = stored{}
	}
	s := t.newSession(left.Name, left.KeyID, tenants.User{PersonID: left.PersonID, Subject: left.Subject}, state)
	s.clock.used, s.clock.saved = left.LastUsedAt, left.LastUsedAt
	s.peer = s.peer.Greeted([]byte(state.Hello))
	if left.Shelved {
		s.charged = left.StateBytes
	}
	s.charge()
	return s
}

// Settle ends the inherited sessions whose sandbox, server or time is gone, and times the rest.
func (t *Table) Settle() { t.settle(t.all()) }

func (t *Table) settle(sessions []*Session) {
	routes := t.Routes()
	for _, s := range sessions {
		if own, _ := s.client.Sandboxes(); s.client.Bound() && own == 0 {
			s.End("The session's sandbox is gone.")
		} else if s.transport == "" {
			s.End("The session can't be read.")
			t.config.Records.DropSession(t.tenantID, s.client.Name)
		}
		s.reroute(routes)
		s.expire()
	}
}

// Close fails the calls in flight, closes the streams, and stores the sessions that can be taken up again.
func (t *Table) Close() {
	for _, s := range t.all() {
		s.mu.Lock()
		if s.clock.used.After(s.clock.saved) {
			s.save()
		}
		s.mu.Unlock()
		if transports[s.transport].stored {
			s.hangUp(backend.ReasonShutdown)
		} else {
			s.End(backend.ReasonShutdown)
		}
	}
}
