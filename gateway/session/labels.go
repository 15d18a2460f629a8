package session

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"bulkhead/tenants"
)

// nameOf takes a session's id, or parts joined by line breaks, which no id has.
func nameOf(parts ...string) string {
	hash := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return hex.EncodeToString(hash[:])
}

// conversationOf names what a caller's sessions with one label share, and is "" for no label. A
// subject's goes on from one token to the next, as applications make those freely.
func conversationOf(grant *tenants.Grant, label string) string {
	switch subject := grant.User().Subject; {
	case label == "":
		return ""
	case subject != "":
		return nameOf("conversation", grant.Key.ID, subject, label)
	}
	return nameOf("conversation", grant.Holder(), label)
}

// Standalone returns the session of the stateless requests that share a key or a token, and a
// label or with none a client's name. The caller must Release it.
func (t *Table) Standalone(ctx context.Context, grant *tenants.Grant, label, clientName string) (_ *Session, err error) {
	name, state := nameOf(grant.Holder(), label), stored{Transport: Standalone, Labelled: label != ""}
	switch {
	case label == "":
		state.Client = new(nameOf(clientName))
		if s, _ := t.holdInMemory(name, ""); s != nil {
			if s.claim(*state.Client) {
				return s, nil
			}
			s.Release()
		}
		name = nameOf(grant.Holder(), "", *state.Client)
	case grant.User().Subject != "":
		state.Conversation = conversationOf(grant, label) // For any other, the session is the conversation.
	}
	s, mayBeShelved := t.holdInMemory(name, grant.Key.ID)
	if mayBeShelved && label != "" { // One with no label is never shelved.
		s, err = t.Hold(ctx, name, grant.Key.ID)
	}
	if s != nil || err != nil {
		return s, err
	}
	if s, err = t.join(Caller{Grant: grant}, name, state); err == nil {
		s.holds.Add(1) // It is too new to be shelved.
	}
	return s, err
}

// claim migrates a session that was stored with no client's name: it goes, with its sandboxes, to
// the first client that comes back. It reports whether the session is this client's.
func (s *Session) claim(clientName string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clientName == nil {
		s.clientName = &clientName
		s.save()
	}
	return *s.clientName == clientName
}
