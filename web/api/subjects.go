package api

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"bulkhead/calls"
	"bulkhead/sandboxes"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/web/visit"
)

// Subjects serves what an application keeps here for its end users.
type Subjects struct {
	calls       *calls.Recorder
	dataFolders *servers.DataFolders
	endUser     func(ctx context.Context, tenantID string, user tenants.User) error
	issuer      *tenants.Issuer
	records     *sandboxes.Registry
	vault       *secrets.Vault
}

// withSubject gives handle the route's subject, if the key may act for them.
func withSubject(handle func(*visit.Visit, tenants.User) error) visit.Handler {
	return func(v *visit.Visit) error {
		subject, _ := url.PathUnescape(v.Params("subject")) // The server has refused a bad escape.
		if err := v.Key.MayActFor(subject); err != nil {
			return err
		}
		return handle(v, tenants.User{Subject: subject})
	}
}

// ConnectionReply is one user's value of a secret, without the value. With neither a person nor a subject, it is the tenant's.
type ConnectionReply struct {
	Secret      string           `json:"secret"`
	PersonID    string           `json:"person_id,omitempty"`
	Subject     string           `json:"subject,omitempty"`
	Status      secrets.Standing `json:"status"`
	ConnectedAt time.Time        `json:"connected_at,omitzero"`
}

func describeConnection(c secrets.Connection) ConnectionReply {
	return ConnectionReply{c.Secret.Name, c.User.PersonID, c.User.Subject, c.Standing, c.Since}
}

func (h Subjects) getCredential(v *visit.Visit, user tenants.User) error {
	found, err := h.vault.Connection(v.TenantID(), v.Params("name"), user)
	return v.Answer(describeConnection(found), err)
}

func (h Subjects) putCredential(v *visit.Visit, user tenants.User) error {
	body, err := secretBody(v)
	if err != nil {
		return err
	}
	var request struct {
		Value string `json:"value"`
	}
	if err := decodeObject(body, &request, map[string]string{"value": "a string"}); err != nil {
		return err
	}
	if err := h.vault.Connect(v.Context(), v.TenantID(), v.Params("name"), user, request.Value, nil); err != nil {
		return err
	}
	return h.getCredential(v, user)
}

func (h Subjects) deleteCredential(v *visit.Visit, user tenants.User) error {
	v.Status(http.StatusNoContent)
	return h.vault.Disconnect(v.Context(), v.TenantID(), v.Params("name"), user)
}

// Erasure counts what was erased of a subject.
type Erasure struct {
	Tokens      int `json:"tokens"`
	Sandboxes   int `json:"sandboxes"`
	Credentials int `json:"credentials"`
	DataFolders int `json:"data_folders"`
}

// erase may be repeated, which finishes one that failed. The audit trail and usage keep the subject's name.
func (h Subjects) erase(v *visit.Visit, user tenants.User) (err error) {
	ctx, tenantID := context.WithoutCancel(v.Context()), v.TenantID()
	var done Erasure
	// Counted first, since the end of the tokens ends some of them.
	live, err := h.records.Live(ctx, tenantID, "")
	if err != nil {
		return err
	}
	done.Sandboxes = len(slices.DeleteFunc(live, func(r sandboxes.Record) bool { return r.Subject != user.Subject }))
	if done.Tokens, err = h.issuer.RevokeTokens(ctx, tenantID, tenants.TokenFilter{Subject: user.Subject}); err != nil {
		return err
	}
	if err := h.endUser(ctx, tenantID, user); err != nil {
		return err
	}
	if done.Credentials, err = h.vault.DisconnectAll(ctx, tenantID, user); err != nil {
		return err
	}
	if err := h.calls.EraseSubject(ctx, tenantID, user.Subject); err != nil {
		return err
	}
	folders, err := h.records.FoldersOfUser(ctx, tenantID, user)
	if err != nil {
		return err
	}
	if done.DataFolders, err = h.dataFolders.Erase(ctx, tenantID, folders); err != nil {
		return err
	}
	return v.Answer(done, h.records.EraseSubject(ctx, tenantID, user.Subject))
}
