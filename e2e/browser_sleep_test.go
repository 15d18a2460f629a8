package e2e_test

import (
	"testing"

	"github.com/chromedp/chromedp/kb"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
)

func TestBrowserShowsIsolationAndSleep(t *testing.T) {
	running := harness.Start(t)
	acme := harness.Tenant(t, running, "acme")
	harness.Add(t, acme, probe.Features("notes", probe.Handshake, "session"))
	b := openTab(t)
	b.createFirstAccount(running)
	b.see("#servers", "notes")
	all := b.copied("URL of all servers")
	b.look("servers-one-url")
	b.click("notes")
	b.see("main", "Bulkhead-Session header")
	b.look("server-isolation")

	b.click("Settings")
	b.see("#field-isolation-note", "2026-07-28")
	await[bool](b, `(document.querySelector("[name=isolation]").value = "key", true)`)
	b.look("server-isolation-settings")
	b.fill("timeouts.sleep_seconds", "1"+kb.Enter)
	b.see("main", "All sessions of one key share a sandbox.")
	b.awaitBuild("Ready")
	equal(t, "two sessions", harness.CallGo(t, all, acme.Key, "notes__count", nil)+harness.CallGo(t, acme.MCPURL("notes"), acme.Key, "count", nil), "12")
	b.click("Sandboxes")
	b.see("#live", "Asleep")
	b.look("server-asleep")
	b.click("Stop")
	b.click("Stop")
	b.see("#live", "No sandboxes are running")
}
