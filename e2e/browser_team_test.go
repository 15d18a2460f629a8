package e2e_test

import (
	"encoding/json"
	"io/fs"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/idp"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
)

func (b *tab) signOut(email string) {
	b.t.Helper()
	b.click(email)
	b.click("Sign out")
	b.see("h1", "Sign in")
}

// tenantFiles lists what tenants have on disk.
func tenantFiles(dataDir string) (files []string) {
	for _, folder := range []string{"images/layers", "snapshots", "sleeping", "data"} {
		_ = filepath.WalkDir(filepath.Join(dataDir, folder), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files = append(files, strings.TrimPrefix(path, dataDir))
			}
			return nil // A folder that was never made holds nothing.
		})
	}
	return files
}

func TestBrowserTeamAndOAuth(t *testing.T) {
	provider := idp.Start(t)
	running := harness.Start(t, func(o *instance.Options) {
		o.ServeArgs = append(o.ServeArgs, "--oidc-issuer", provider.URL, "--oidc-client-id", idp.ClientID)
		o.Env = append(o.Env, "BULKHEAD_OIDC_CLIENT_SECRET="+idp.ClientSecret)
	})
	acme, neighbour := harness.Tenant(t, running, "acme"), harness.Tenant(t, running, "neighbour")
	server := probe.Policed("bank", probe.Handshake)
	server.Pool.Warm, server.Isolation = 1, "session"
	harness.Add(t, acme, server)

	b := openTab(t)
	b.createFirstAccount(running)
	b.click("Team")
	b.fill("group", "engineering")
	b.click("Map the group")
	b.see("main", "Team saved")
	b.choose("#field-role", "viewer")
	b.fill("email", "viewer@example.com"+kb.Enter)
	link := b.copied("invitation link")
	b.look("team")
	b.signOut(operatorEmail)

	b.visit(link)
	b.look("join")
	b.fill("password", "the viewer's password"+kb.Enter)
	b.see("#servers", "bank")
	if page := b.text("body"); strings.Contains(page, "Add server") || strings.Contains(page, "Secrets") {
		t.Errorf("a viewer is shown:\n%s", page)
	}
	b.click("Policy")
	b.see("main", "No rules")
	b.look("policy-as-viewer")
	b.visit(running.URL + "/account")
	b.look("account")
	b.signOut("viewer@example.com")

	provider.SignInAs(idp.Claims{"sub": "1", "email": "engineer@example.com", "groups": []string{"engineering"}}, nil)
	b.look("sign-in-sso")
	b.click("Use single sign-on")
	b.see("#usable", "bank") // A member starts at Home.
	b.see("#connect", "/mcp/acme")
	b.look("home")
	b.click("Make my key")
	contains(t, b.copied("Claude Code snippet"), "/mcp/acme'")
	b.click("Keys")
	b.click("Create key")
	b.fill("name", "Laptop"+kb.Enter)
	key := b.text(`[data-what="API key"] code`)
	session := harness.Connect(t, acme.MCPURL("bank"), key)
	equal(t, "the engineer's call", harness.Call(t, session, "count", nil), "1")
	b.signOut("engineer@example.com")

	b.connectWithOAuth(acme)
	b.signOut(operatorEmail)

	var machine struct{ ID string }
	harness.Do(t, acme, http.MethodPost, "/sandboxes", object{"template": "base"}, &machine)
	harness.Do(t, acme, http.MethodPost, "/sandboxes/"+machine.ID+"/snapshots", object{}, nil)

	// The operator has lost their password.
	printed, err := exec.CommandContext(t.Context(), running.Binary, "admin", "reset-password", operatorEmail, "--data-dir", running.DataDir).Output()
	b.check(err)
	var reset struct{ Path string }
	b.check(json.Unmarshal(printed, &reset))
	b.visit(running.URL + reset.Path)
	b.fill("password", "the operator's second password"+kb.Enter)
	b.click(operatorEmail)
	b.click("Operator")
	if b.text(`#tenants [data-label="Memory"]`) == "0 MiB" {
		t.Error("the operator is shown no memory in use")
	}
	b.click("Suspend acme")
	b.click("Suspend")
	b.see("#tenants", "Suspended")
	b.look("operator")
	contains(t, refused(t, acme, http.StatusForbidden, http.MethodGet, "/servers", nil), "suspended")
	equal(t, "a suspended tenant's key", ping(t, acme.MCPURL("bank"), key, ""), http.StatusForbidden)
	harness.Until(t, "the suspended tenant has no sandbox, not even a spare", func() bool {
		b.visit(running.URL + "/operator")
		return b.text(`#tenants [data-label="Memory"]`) == "0 MiB"
	})
	b.click("Resume acme")
	b.see("main", "Tenant resumed")
	equal(t, "the call after resuming", harness.CallGo(t, acme.MCPURL("bank"), key, "count", nil), "1")
	harness.Spares(t, acme, "bank", 1)

	if len(tenantFiles(running.DataDir)) == 0 {
		t.Error("there is nothing on disk to delete")
	}
	b.click("Delete the tenant acme")
	b.fill("slug", "acme"+kb.Enter)
	b.see("main", "Tenant deleted")
	if left := tenantFiles(running.DataDir); len(left) > 0 {
		t.Errorf("the tenant left %q", left)
	}
	refused(t, acme, http.StatusUnauthorized, http.MethodGet, "/servers", nil)
	harness.Do(t, neighbour, http.MethodGet, "/servers", nil, nil)
	if printed, err := exec.CommandContext(t.Context(), running.Binary, "audit", "verify", "--data-dir", running.DataDir).CombinedOutput(); err != nil {
		t.Errorf("after the deletion, verify says %s", printed)
	}
	refused(t, harness.Tenant(t, running, "acme"), http.StatusNotFound, http.MethodGet, "/servers/bank", nil)
}
