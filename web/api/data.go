package api

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/servers"
	"bulkhead/servers/hostfolders"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// DataFolders serves data folders, and lists host folders.
type DataFolders struct {
	dataFolders *servers.DataFolders
	hostFolders hostfolders.Folders
	reader      *servers.Reader
	tenants     *tenants.Store
}

// NewDataFolders takes its services from cfg.
func NewDataFolders(cfg site.Config) DataFolders {
	return DataFolders{cfg.Servers.DataFolders, cfg.Servers.HostFolders, cfg.Servers.Reader, cfg.Tenants}
}

// folderKey returns the ID of the key that a request names a folder by, or "" for the
// tenant's folder, and notes it for the audit trail. A key that is to get a folder must
// not be revoked.
func (h DataFolders) folderKey(v *visit.Visit, id string, receives bool) (string, error) {
	if id == "" || id == spec.TenantScope {
		return "", nil
	}
	keys, err := h.tenants.PastKeys(v.Context(), v.TenantID(), id)
	switch {
	case err != nil:
		return "", err
	case len(keys) == 0:
		return "", fault.New(fault.NotFound, "key_not_found", "This tenant has never had a key with that ID.")
	case receives && keys[0].RevokedAt != nil:
		return "", fault.New(fault.NotFound, "key_not_found", "The key %q is revoked, so nothing could use a data folder of its. Choose another.", keys[0].Name)
	}
	v.ChangeDetail = strings.TrimSpace(v.ChangeDetail + " The data folder of the key " + keys[0].Name + ".")
	return id, nil
}

// DataFolders lists a server's, the tenant's first and then by their keys' age.
func (h DataFolders) DataFolders(v *visit.Visit, server string) (folders []views.DataFolder, err error) {
	keys, err := h.tenants.PastKeys(v.Context(), v.TenantID())
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(keys))
	for i, key := range keys {
		ids[i] = key.ID
	}
	sizes, err := h.dataFolders.Sizes(v.Context(), v.TenantID(), server, ids)
	if size, found := sizes[""]; found {
		folders = append(folders, views.DataFolder{Key: spec.TenantScope, Bytes: size})
	}
	for _, key := range keys {
		size, found := sizes[key.ID]
		if !found {
			continue
		}
		folder := views.DataFolder{Key: key.ID, KeyName: key.Name, Owner: key.Owner, KeyState: "active", Bytes: size}
		if key.RevokedAt != nil {
			folder.KeyState = "revoked"
		} else if key.ExpiresAt != nil && !key.ExpiresAt.After(time.Now()) {
			folder.KeyState = "expired"
		}
		folders = append(folders, folder)
	}
	return folders, err
}

func (h DataFolders) listDataFolders(v *visit.Visit) error {
	return v.Answer(whole(h.DataFolders(v, v.Params("server"))))
}

// MoveFolder gives one key's data folder to another.
func (h DataFolders) MoveFolder(v *visit.Visit, from, to string) (err error) {
	if _, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server")); err != nil {
		return err
	}
	if from == "" || to == "" {
		return fault.BadField(map[bool]string{true: "from", false: "to"}[from == ""], `from and to must each be a key's ID, or "tenant".`)
	}
	if from, err = h.folderKey(v, from, false); err != nil {
		return err
	}
	if to, err = h.folderKey(v, to, true); err != nil {
		return err
	}
	return h.dataFolders.Move(v.Context(), v.TenantID(), v.Params("server"), from, to)
}

func (h DataFolders) moveData(v *visit.Visit) error {
	body, err := v.SmallBody()
	if err != nil {
		return err
	}
	var request struct {
		From string `json:"from"`
		To   string `json:"to"`
	}
	if err := decodeObject(body, &request, map[string]string{"from": "a key's ID", "to": "a key's ID"}); err != nil {
		return err
	}
	v.Status(http.StatusNoContent)
	return h.MoveFolder(v, request.From, request.To)
}

// WipeData deletes the folder that ?key= names, or with no query all of the server's.
func (h DataFolders) WipeData(v *visit.Visit) error {
	query := v.URL.Query()
	v.Status(http.StatusNoContent)
	if v.URL.RawQuery == "" {
		return h.dataFolders.Wipe(v.Context(), v.TenantID(), v.Params("server"))
	}
	// A slip must not be read as "all".
	if query.Get("key") == "" || !slices.Equal(slices.Collect(maps.Keys(query)), []string{"key"}) {
		return fault.BadField("key", `key must be a key's ID, or "tenant". To delete all of the server's folders, send no query.`)
	}
	keyID, err := h.folderKey(v, query.Get("key"), false)
	if err != nil {
		return err
	}
	return h.dataFolders.Delete(v.Context(), v.TenantID(), v.Params("server"), keyID)
}

// Download streams the data folder of the request's key.
func (h DataFolders) Download(v *visit.Visit) error {
	name := v.Params("server")
	keyID, err := h.folderKey(v, v.Query("key"), false)
	if err != nil {
		return err
	}
	// A folder that no sandbox has is copied first, which takes the host's disk.
	release, err := v.QueueDownload()
	if err != nil {
		return err
	}
	defer release()
	v.ReadsData = true
	out := visit.Stream{Visit: v, MediaType: "application/gzip", Filename: name + "-data.tar.gz"}
	return out.End(h.dataFolders.Download(v.Context(), v.TenantID(), name, keyID, out))
}

// ReplaceData replaces a key's data folder with an archive's files.
func (h DataFolders) ReplaceData(v *visit.Visit, key string, archive io.Reader) error {
	key, err := h.folderKey(v, key, true)
	if err != nil {
		return err
	}
	// A zip is held in memory.
	release, err := v.QueueUpload()
	if err != nil {
		return err
	}
	defer release()
	return h.dataFolders.Upload(v.Context(), v.TenantID(), v.Params("server"), key, archive)
}

func (h DataFolders) upload(v *visit.Visit) error {
	v.Status(http.StatusNoContent)
	return h.ReplaceData(v, v.Query("key"), v.Steady("archive", "nothing was changed"))
}

func (h DataFolders) listHostFolders(v *visit.Visit) error {
	return v.Answer(whole(h.hostFolders.List(v.Context(), v.TenantID())))
}
