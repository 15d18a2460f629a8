package sandboxes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"bulkhead/tenants"
)

// FolderOwner is whose a data folder is: a key's, one subject's on one key, a user's over all their
// keys, or with the zero value the tenant's.
type FolderOwner struct {
	KeyID string
	User  tenants.User
}

// TenantFolder names the zero FolderOwner.
const TenantFolder = "tenant"

// String is the folder's name in the REST API and on a worker, and so a stored format: "tenant",
// "<key>", "<key>/subject:<subject>", "subject:<subject>" or "person:<id>".
func (o FolderOwner) String() string {
	if o.KeyID != "" && !o.User.IsZero() {
		return o.KeyID + "/" + o.User.String()
	}
	return cmp.Or(o.KeyID, o.User.String(), TenantFolder)
}

// ParseFolderOwner undoes FolderOwner.String, and takes "" for the tenant. It doesn't check a key's ID.
func ParseFolderOwner(name string) (o FolderOwner, ok bool) {
	if o.User, ok = tenants.ParseUser(name); ok || name == TenantFolder {
		return o, true
	}
	keyID, user, found := strings.Cut(name, "/")
	o.KeyID = keyID
	o.User, ok = tenants.ParseUser(user)
	return o, ok && keyID != "" && found == (o.User.Subject != "")
}

// UserFolder is a data folder that a person or a subject may have.
type UserFolder struct {
	ServerID string
	Owner    FolderOwner
}

// NoteFolder comes before a data folder is made. It records a user's, which could not be found otherwise.
func (r *Registry) NoteFolder(ctx context.Context, tenantID, serverID string, owner FolderOwner) error {
	if owner.User.IsZero() {
		return nil
	}
	err := r.config.DB.WithContext(ctx).Exec("INSERT INTO user_folders VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", tenantID, serverID, owner.String(), owner.User.String()).Error
	if err != nil {
		return fmt.Errorf("record a user's data folder: %w", err)
	}
	return nil
}

// FoldersOfServer lists those that were noted for a server.
func (r *Registry) FoldersOfServer(ctx context.Context, tenantID, serverID string) ([]UserFolder, error) {
	return r.folders(ctx, tenantID, "server_id = ?", serverID)
}

// FoldersOfUser lists those that were noted for a user.
func (r *Registry) FoldersOfUser(ctx context.Context, tenantID string, user tenants.User) ([]UserFolder, error) {
	return r.folders(ctx, tenantID, "holder = ?", user.String())
}

func (r *Registry) folders(ctx context.Context, tenantID, condition, value string) (found []UserFolder, _ error) {
	var rows []struct{ ServerID, Scope string }
	if err := r.config.DB.WithContext(ctx).Table("user_folders").Where("tenant_id = ?", tenantID).Where(condition, value).Order("holder, scope").Find(&rows).Error; err != nil {
		return nil, fmt.Errorf("list users' data folders: %w", err)
	}
	for _, row := range rows {
		owner, _ := ParseFolderOwner(row.Scope) // NoteFolder wrote it.
		found = append(found, UserFolder{row.ServerID, owner})
	}
	return found, nil
}

// EraseSubject deletes what is stored of a subject whose sandboxes have ended and whose folders are gone, their logs included.
func (r *Registry) EraseSubject(ctx context.Context, tenantID, subject string) error {
	db := r.config.DB.WithContext(ctx)
	if err := r.Flush(ctx); err != nil {
		return err
	}
	return errors.Join(
		db.Exec("DELETE FROM sandboxes WHERE tenant_id = ? AND subject = ? AND ended_at IS NOT NULL", tenantID, subject).Error,
		db.Exec("DELETE FROM user_folders WHERE tenant_id = ? AND holder = ?", tenantID, tenants.User{Subject: subject}.String()).Error,
	)
}
