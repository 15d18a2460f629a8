// Package hostfolders keeps the folders of the host that the operator lets a tenant's mounts
// copy. Nothing outside them is read.
package hostfolders

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/archive"
	"bulkhead/servers/install"
	"bulkhead/servers/spec"
)

const folderNotApproved = "folder_not_approved"

// HostFolder is one that the operator lets a tenant's mounts copy from.
type HostFolder struct {
	TenantID  string    `json:"-"`
	Path      string    `json:"path"`
	CreatedAt time.Time `json:"created_at"`
}

// Folders keeps the approved host folders. It holds nothing in memory, so that the
// operator's commands take effect while Bulkhead serves.
type Folders struct {
	DB *gorm.DB
	// Files is needed only to read the folders.
	Files Files
}

// Files reads approved folders. The front may have no right to, so another process can.
type Files interface {
	// Copy is archive.FromHost.
	Copy(ctx context.Context, w io.Writer, approved, name, as string, limits archive.Limits) error
	Exists(ctx context.Context, approved, name string) bool
}

// Approve adds a folder for a tenant. dataDir is Bulkhead's own, which holds every tenant's secrets.
func (f Folders) Approve(ctx context.Context, tenantID, folder, dataDir string) error {
	resolved, err := filepath.EvalSymlinks(folder)
	if info, missing := os.Stat(folder); !spec.IsPlainPath(folder) || err != nil || missing != nil || !info.IsDir() {
		return fault.BadField("path", "%.200q is not the absolute path of a folder on this host.", folder)
	}
	if own, err := filepath.EvalSymlinks(dataDir); err == nil {
		dataDir = own
	}
	if dataDir, err = filepath.Abs(dataDir); err != nil {
		return err
	}
	for _, closed := range []string{dataDir, "/dev", "/proc", "/run", "/sys"} {
		if spec.Overlap(resolved, closed) {
			return fault.BadField("path", "%s overlaps %s, which no tenant may read. Approve a narrower folder.", folder, closed)
		}
	}
	return f.DB.WithContext(ctx).Clauses(clause.OnConflict{DoNothing: true}).Create(&HostFolder{TenantID: tenantID, Path: folder}).Error
}

// Revoke takes a folder away from later builds. The copies that servers have are theirs.
func (f Folders) Revoke(ctx context.Context, tenantID, folder string) error {
	deleted := f.DB.WithContext(ctx).Where("tenant_id = ? AND path = ?", tenantID, folder).Delete(&HostFolder{})
	if deleted.Error == nil && deleted.RowsAffected == 0 {
		return fault.New(fault.NotFound, folderNotApproved, "%.200q is not one of the tenant's approved folders.", folder)
	}
	return deleted.Error
}

// List returns a tenant's folders by path.
func (f Folders) List(ctx context.Context, tenantID string) (folders []HostFolder, err error) {
	if err := f.DB.WithContext(ctx).Where("tenant_id = ?", tenantID).Order("path").Find(&folders).Error; err != nil {
		return nil, fmt.Errorf("read the approved folders: %w", err)
	}
	return folders, nil
}

// Paths returns every tenant's folders.
func (f Folders) Paths(ctx context.Context) (paths []string, err error) {
	err = f.DB.WithContext(ctx).Model(&HostFolder{}).Distinct().Pluck("path", &paths).Error
	return paths, err
}

// Containing returns the approved folder that a path is in. It never looks at the disk,
// so its refusal says nothing of what is there.
func (f Folders) Containing(ctx context.Context, tenantID, name string) (string, error) {
	folders, err := f.List(ctx, tenantID)
	if err != nil {
		return "", err
	}
	if i := slices.IndexFunc(folders, func(folder HostFolder) bool { return sandbox.Within(name, folder.Path) }); i >= 0 {
		return folders[i].Path, nil
	}
	return "", fault.New(fault.Forbidden, folderNotApproved, "%s is not in a folder that the operator approved for this tenant. Ask for that, or upload its files as an archive.", name)
}

// Check refuses the first mount that is of a folder which is not approved.
func (f Folders) Check(ctx context.Context, tenantID string, mounts []spec.Mount) error {
	for i, mount := range mounts {
		if mount.Host == "" {
			continue
		}
		if _, err := f.Containing(ctx, tenantID, mount.Host); err != nil {
			if refusal, ok := errors.AsType[*fault.Error](err); ok {
				refusal.Field = fmt.Sprintf("mounts.%d.host", i)
			}
			return err
		}
	}
	return nil
}

// OrEmpty returns the mounts with an empty folder in place of each host path that is not
// approved or not there. An imported file's paths are mostly of another computer.
func (f Folders) OrEmpty(ctx context.Context, tenantID string, mounts []spec.Mount) ([]spec.Mount, error) {
	mounts = slices.Clone(mounts)
	for i, mount := range mounts {
		if mount.Host == "" {
			continue
		}
		approved, err := f.Containing(ctx, tenantID, mount.Host)
		if err != nil && !fault.Is(err, fault.Forbidden) {
			return nil, err
		}
		if err != nil || !f.Files.Exists(ctx, approved, mount.Host) {
			mounts[i].Host = ""
		}
	}
	return mounts, nil
}

// Copy writes a tar of name, and reads nothing outside the approved folder.
func (f Folders) Copy(ctx context.Context, w io.Writer, approved, name, as string) error {
	err := f.Files.Copy(ctx, w, approved, name, as, install.MountLimits)
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		return install.Failf("The host's %s could not be copied: %.300s: %v.", name, unread.Path, unread.Err)
	}
	return err
}
