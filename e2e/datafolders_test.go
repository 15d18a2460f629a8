package e2e_test

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

func TestADataFolderOutlastsItsKey(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "acme")
	def := probe.Definition("notes")
	def.Isolation, def.Data, def.Pool.Warm = spec.IsolationKey, &spec.Data{SizeMB: 16}, 0
	harness.Do(t, tenant, http.MethodPost, "/servers", def, nil)
	harness.Await(t, tenant, "notes", "ready")
	call := func(by *instance.Tenant, tool string, args object) string {
		return harness.Call(t, harness.Connect(t, tenant.MCPURL("notes"), by.Key), tool, args)
	}
	folders := func() string {
		var list struct {
			Items []struct {
				Key   string
				State string `json:"key_state"`
			}
		}
		harness.Do(t, tenant, http.MethodGet, "/servers/notes/data-folders", nil, &list)
		return fmt.Sprint(list.Items)
	}
	download := func(key string) (files string) {
		reply := open(t, tenant.URL+"/api/v1/servers/notes/data?key="+key, tenant.Key)
		defer func() { _ = reply.Body.Close() }()
		plain, err := gzip.NewReader(reply.Body)
		if err != nil {
			t.Fatalf("the download has status %d: %v", reply.StatusCode, err)
		}
		archive := tar.NewReader(plain)
		for _, err := archive.Next(); err == nil; _, err = archive.Next() {
			content, _ := io.ReadAll(archive)
			files += string(content)
		}
		return files
	}
	old, oldID := withKey(t, tenant, object{})
	busy, busyID := withKey(t, tenant, object{})
	heir, heirID := withKey(t, tenant, object{})
	call(old, "write", object{"path": "/data/note", "text": "precious"})
	call(busy, "write", object{"path": "/data/note", "text": "busy's own"})
	harness.Do(t, tenant, http.MethodDelete, "/keys/"+oldID, nil, nil)
	equal(t, "the folders", folders(), "[{"+busyID+" active} {"+oldID+" revoked}]")
	equal(t, "the revoked key's folder", download(oldID), "precious")

	const move = "/servers/notes/data/move"
	_, foreignID := withKey(t, harness.Tenant(t, running, "other"), object{})
	refused(t, tenant, http.StatusConflict, http.MethodPost, move, object{"from": oldID, "to": busyID})
	refused(t, tenant, http.StatusNotFound, http.MethodPost, move, object{"from": oldID, "to": foreignID})
	refused(t, tenant, http.StatusNotFound, http.MethodPost, move, object{"from": busyID, "to": oldID})
	refused(t, tenant, http.StatusUnprocessableEntity, http.MethodDelete, "/servers/notes/data?key=", nil)

	b := openTab(t)
	b.createFirstAccount(running)
	b.see("#driver", "gvisor")
	b.visit(tenant.URL + "/t/acme/servers/notes/settings")
	b.see("#folders", "Key revoked")
	b.look("data-folders")
	b.choose("[name=from]", oldID)
	b.choose("[name=to]", heirID)
	b.click("Move the folder")
	b.see("main", "Data folder moved")
	equal(t, "what the new key reads", call(heir, "read", object{"path": "/data/note"}), "precious")

	harness.Do(t, tenant, http.MethodDelete, "/servers/notes/data?key="+busyID, nil, nil)
	equal(t, "the folders", folders(), "[{"+heirID+" active}]")

	t.Log("It outlasts the server's use of it too.")
	harness.Do(t, tenant, http.MethodPatch, "/servers/notes", object{"isolation": "tenant"}, nil)
	harness.Await(t, tenant, "notes", "ready")
	equal(t, "the unused folder", download(heirID), "precious")
	harness.Do(t, tenant, http.MethodPost, move, object{"from": heirID, "to": "tenant"}, nil)
	newcomer, _ := withKey(t, tenant, object{})
	equal(t, "what another key reads", call(newcomer, "read", object{"path": "/data/note"}), "precious")
}
