package e2e_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/inorder"
)

// aim returns the middle of the first button that says label, in the element that shows text.
func (b *tab) aim(selector, text, label string) [2]float64 {
	b.t.Helper()
	return await[[2]float64](b, `[...document.querySelectorAll(%s)].filter((e) => e.innerText.includes(%s)).flatMap((e) => [...e.querySelectorAll("button")])
		.filter((e) => e.checkVisibility() && e.innerText.trim() === %s && !e.ariaDisabled)
		.map((e) => e.getBoundingClientRect()).map((box) => [box.x + box.width / 2, box.y + box.height / 2])[0]`, selector, text, label)
}

// press clicks at a place, whatever is there by now. nth is 2 for the second half of a double click.
func (b *tab) press(at [2]float64, nth int) {
	b.t.Helper()
	b.do(chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(nth)))
}

// steady waits until every button takes clicks, and any request that a click began is over.
func (b *tab) steady() {
	b.t.Helper()
	await[bool](b, `new Promise((done) => setTimeout(() => done(!document.querySelector("button[aria-disabled], form.htmx-request")), 300))`)
}

func statuses(t *testing.T, tenant *instance.Tenant) map[string]string {
	var approvals struct {
		Items []struct {
			Args         struct{ Pay string }
			Status, Note string
		}
	}
	harness.Do(t, tenant, http.MethodGet, "/approvals", nil, &approvals)
	found := map[string]string{}
	for _, a := range approvals.Items {
		found[a.Args.Pay] = a.Status + a.Note
	}
	return found
}

func (b *tab) decideOnlyWhatWasRead(tenant *instance.Tenant, session *mcp.ClientSession) {
	b.t.Helper()
	ctx, inbox := harness.Context(b.t), tenant.URL+"/t/acme/approvals"
	b.do(chromedp.EmulateViewport(1280, 1600))
	hold := func(payees ...string) {
		for _, payee := range payees {
			later(ctx, session, "echo", object{"pay": payee})
			harness.Until(b.t, payee+" waits", func() bool { return statuses(b.t, tenant)[payee] == "pending" })
		}
		b.visit(inbox + "?done=policy") // With a notice, as after a decision without scripts.
	}
	are := func(what string, want map[string]string) {
		b.t.Helper()
		b.steady()
		for payee, status := range inorder.Map(want) {
			if got := statuses(b.t, tenant)[payee]; got != status {
				b.t.Fatalf("%s, the call %q is %s, want %s", what, payee, got, status)
			}
		}
	}
	elsewhere := func(payee string) {
		await[bool](b, `fetch([...document.querySelectorAll(".approval")].find((e) => e.innerText.includes(%s)).querySelector('[action$="/reject"]').action, { method: "POST" }).then(() => true)`, payee)
		await[bool](b, `![...document.querySelectorAll(".approval")].some((e) => e.innerText.includes(%s) && e.querySelector("form"))`, payee)
	}

	hold("one", "two", "three", "four", "five")
	at := b.aim(".approval", `"one"`, "Approve")
	b.press(at, 1)
	b.see("main", "Call approved")
	b.press(at, 2)
	b.press(at, 1)
	are("after a double click", map[string]string{"one": "approved", "two": "pending"})
	b.press(at, 1)
	are("after a late click", map[string]string{"two": "pending"})

	at = b.aim(".approval", `"two"`, "Approve")
	elsewhere(`"two"`)
	b.steady()
	b.press(at, 1)
	are("after a click where a call had been", map[string]string{"two": "rejected", "three": "pending", "four": "pending"})

	// A note stays with its call while the list changes, with its dialog open or not.
	b.press(b.aim(".approval", `"four"`, "Reject"), 1)
	b.do(chromedp.KeyEvent(", not this"), chromedp.KeyEvent(kb.Escape))
	elsewhere(`"three"`)
	b.press(b.aim(".approval", `"four"`, "Reject"), 1)
	later(ctx, session, "echo", object{"pay": "six"})
	b.see("#pending", `"six"`)
	at = b.aim("dialog[open]", "", "Reject")
	b.press(at, 1)
	b.see("main", "Call rejected")
	b.press(at, 2)
	are("after a rejection", map[string]string{"four": "rejected, not this", "five": "pending", "six": "pending"})
	b.look("approvals-decided")
	b.click("Approve")
	are("after the next is read", map[string]string{"five": "approved", "six": "pending"})
	b.click("Approve")
	are("at last", map[string]string{"six": "approved"})
}

// clickAsAListMoves takes a list that a click reloads, and one that changes by itself.
func (b *tab) clickAsAListMoves(tenant *instance.Tenant) {
	for _, name := range []string{"pkg-a", "pkg-b", "pkg-c"} {
		b.visit(tenant.URL + "/operator/inventory")
		b.fill("package", name+kb.Enter)
		b.see("#blocks", name)
	}
	b.look("inventory-block-of-nothing")
	b.visit(tenant.URL + "/operator/inventory?done=guardrails") // With a notice, as after a block is lifted.
	at := b.aim("#blocks .heading", "pkg-a", "Unblock")
	b.press(at, 1)
	b.see("main", "Block lifted")
	b.press(at, 2)
	b.press(at, 1)
	b.steady()
	equal(b.t, "the blocks after a double click", b.text("#blocks h2"), "2 blocked packages")
	b.press(at, 1)
	b.see("#blocks", "1 blocked package")

	var older, newer struct{ ID string }
	harness.Do(b.t, tenant, http.MethodPost, "/sandboxes", object{}, &older)
	b.visit(tenant.URL + "/t/acme/sandboxes")
	at = b.aim("#machines", older.ID, "Pause")
	harness.Do(b.t, tenant, http.MethodPost, "/sandboxes", object{}, &newer)
	b.see("#machines", newer.ID)
	equal(b.t, "what is now under the pointer", await[string](b, fmt.Sprintf(`document.elementFromPoint(%f, %f).ariaLabel`, at[0], at[1])), "Pause "+newer.ID)
	b.press(at, 1)
	b.steady()
	state := func() string {
		var found struct{ State string }
		harness.Do(b.t, tenant, http.MethodGet, "/sandboxes/"+newer.ID, nil, &found)
		return found.State
	}
	equal(b.t, "the sandbox that moved under the pointer", state(), "running")
	b.press(at, 1)
	harness.Until(b.t, "a click that was meant pauses it", func() bool { return state() == "paused" })
}
