package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/runtime/runtimetest"
)

// screenshotsVariable names a folder that gets a picture of each page that a
// test looks at: light, dark and at a phone's width.
const screenshotsVariable = "BULKHEAD_SCREENSHOTS"

// tab is a person at a real Chromium, who finds things by what they say and
// uses the mouse and the keyboard.
type tab struct {
	t   *testing.T
	ctx context.Context
	// askedToStay counts the times that a page asked before it was left. The answer is always to leave.
	askedToStay atomic.Int32
}

// openTab starts Chromium. The test fails if a page throws, or breaks the
// content security policy.
func openTab(t *testing.T) *tab {
	t.Helper()
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(findChromium(t)), chromedp.WindowSize(1280, 800),
		// The mock internet is on loopback, with a CA of its own, and no other name leads anywhere.
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"), chromedp.IgnoreCertErrors,
	}
	for _, flag := range strings.Fields("headless allow-pre-commit-input disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync") {
		options = append(options, chromedp.Flag(flag, true))
	}
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stopBrowser := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	messages, watched := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(watched)
		for message, err := range messages {
			if err == nil && (message.IsException() || message.Source == "security") {
				t.Errorf("the browser says: %s", message)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		<-watched
	})
	b, questions := &tab{t: t, ctx: ctx}, chromedp.Events(ctx, page.JavascriptDialogOpening)
	go func() {
		for _, err := range questions {
			if err != nil {
				return
			}
			b.askedToStay.Add(1)
			_, _ = chromedp.Call(ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: true}) // It fails only if the tab has closed.
		}
	}()
	_, err := chromedp.CallBrowser(ctx, browser.SetPermission, browser.SetPermissionParams{
		Permission: &browser.PermissionDescriptor{Name: "clipboard-read"}, Setting: browser.PermissionSettingGranted,
	})
	b.check(err)
	return b
}

func findChromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome", "google-chrome-stable"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("Chromium is not on PATH: `make test` installs it")
	return ""
}

func (b *tab) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	b.check(chromedp.Do(ctx, steps...))
}

// await returns the first truthy value of a JavaScript expression, in which
// each %s is an argument as a string. It asks again and again, because no
// event spans the navigations that may come between.
func await[T any](b *tab, expression string, args ...string) T {
	b.t.Helper()
	quoted := make([]any, len(args))
	for i, arg := range args {
		quoted[i], _ = json.Marshal(arg)
	}
	expression = fmt.Sprintf(expression, quoted...)
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	var found []T
	var last error
	err := instance.Until(ctx, func() (bool, error) {
		found, last = chromedp.Run(ctx, chromedp.Evaluate[[]T](
			`(async () => [document.readyState === "complete" && !document.querySelector(".htmx-settling") && await (`+expression+`)].filter(Boolean))()`,
			chromedp.EvalAwaitPromise))
		return last == nil && len(found) > 0, nil
	})
	if err != nil {
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`location.href + "\n" + (document.querySelector("main") ?? document.body).innerText`))
		b.t.Fatalf("waiting for %s: %v (%v)\n%s", expression, err, last, text)
	}
	return found[0]
}

func (b *tab) visit(url string) { b.t.Helper(); b.do(chromedp.Navigate(url)) }

// see waits until the element shows the text.
func (b *tab) see(selector, text string) {
	b.t.Helper()
	await[bool](b, `document.querySelector(%s)?.innerText.includes(%s)`, selector, text)
}

func (b *tab) text(selector string) string {
	b.t.Helper()
	return await[string](b, `document.querySelector(%s)?.innerText`, selector)
}

// click presses the visible control that says label: the open dialog's if there is one,
// and the page's own before the navigation's. It waits for one that has just moved.
func (b *tab) click(label string) {
	b.t.Helper()
	at := await[[2]float64](b, `[...(document.querySelector("dialog[open]") ?? document).querySelectorAll("a, button, summary, label")]
		.filter((e) => e.checkVisibility() && [e.innerText.trim(), e.ariaLabel].includes(%s))
		.sort((a, b) => !a.closest("main") - !b.closest("main"))
		.slice(0, 1).filter((e) => !e.ariaDisabled).map((e) => {
			e.scrollIntoView({ block: "center" });
			const box = e.getBoundingClientRect();
			return [box.x + box.width / 2, box.y + box.height / 2];
		})[0]`, label)
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// fill replaces what a field holds by typing.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	await[bool](b, `[...document.getElementsByName(%s)].filter((e) => e.select).slice(0, 1).some((e) => (e.focus(), e.select(), document.activeElement === e))`, name)
	b.do(chromedp.KeyEvent(text))
}

// fillRow types into the inputs of a list's row, which must be there.
func (b *tab) fillRow(list string, row int, cells ...string) {
	b.t.Helper()
	for column, text := range cells {
		await[bool](b, fmt.Sprintf(`[document.getElementsByName(%%s)[%d]].some((e) => (e.focus(), e.select(), document.activeElement === e))`, row), fmt.Sprintf("%s[%d]", list, column))
		b.do(chromedp.KeyEvent(text))
	}
}

// choose picks an option of a list.
func (b *tab) choose(selector, value string) {
	b.t.Helper()
	await[bool](b, `[...document.querySelectorAll(%s)].some((e) => [...e.options].some((o) => o.value === %s && (o.selected = true)) && e.dispatchEvent(new Event("change", { bubbles: true })))`, selector, value)
}

func (b *tab) value(name string) string {
	b.t.Helper()
	return await[[]string](b, `[document.getElementsByName(%s)[0].value]`, name)[0]
}

// copied presses a value's copy button and returns what reached the clipboard.
func (b *tab) copied(what string) string {
	b.t.Helper()
	b.click("Copy " + what)
	b.see(fmt.Sprintf("[data-what=%q] button", what), "Copied")
	return await[string](b, `navigator.clipboard.readText()`)
}

// axeFaults lists what axe calls serious or critical.
const axeFaults = `axe.run({ resultTypes: ["violations"], preload: false }).then(({ violations }) => violations
	.filter(({ impact }) => ["serious", "critical"].includes(impact))
	.flatMap(({ id, nodes }) => nodes.slice(0, 3).map((node) => id + ": " + node.html.slice(0, 200) + " " + node.failureSummary)))`

// brokenWords lists the ordinary words that are split over two lines. Names, addresses and code may be.
const brokenWords = `(() => {
	const [texts, range, broken] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), new Range(), []];
	for (let text; (text = texts.nextNode()); ) {
		if (text.parentElement.closest("code, pre, .mono, .xterm, .unseen") || !text.parentElement.checkVisibility()) continue;
		for (const { 0: word, index } of text.data.matchAll(/(?<!\S)[A-Za-z]{2,14}(?=[.,:]?(\s|$))/g)) {
			range.setStart(text, index);
			range.setEnd(text, index + word.length);
			if (new Set([...range.getClientRects()].filter((box) => box.width > 0).map((box) => box.top)).size > 1) broken.push("the word " + word + " is broken");
		}
	}
	return broken;
})()`

// look checks that the page fits a phone, that each field has a label, that no word is broken, and
// that axe finds no serious fault in it: light or dark, on a phone or a desktop.
func (b *tab) look(name string) {
	b.t.Helper()
	axe, err := os.ReadFile(filepath.Join(runtimetest.Root(b.t), "e2e/clients/node_modules/axe-core/axe.min.js"))
	b.check(err)
	await[bool](b, "true")
	_, err = chromedp.Run(b.ctx, chromedp.Evaluate[bool](string(axe)+";true"))
	b.check(err)
	for _, view := range []struct {
		name, scheme string
		width        int64
	}{{"phone", "light", 375}, {"phone-dark", "dark", 375}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}},
		})
		b.check(err)
		b.do(chromedp.EmulateViewport(view.width, 800))
		faults := await[[]string](b, `[
			...[document.documentElement, ...document.querySelectorAll(".table")].filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.tagName + " scrolls sideways"),
			...[...document.querySelectorAll("input:not([type=hidden]), select, textarea")].filter((e) => !e.labels.length && !e.ariaLabel).map((e) => e.name + " has no label"),
		]`)
		if faults = append(faults, await[[]string](b, axeFaults)...); view.scheme == "light" {
			faults = append(faults, await[[]string](b, brokenWords)...)
		}
		if len(faults) > 0 {
			b.t.Errorf("%s, %s: %q", name, view.name, faults)
		}
		if dir := os.Getenv(screenshotsVariable); dir != "" && view.name != "phone-dark" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			b.check(err)
			b.check(os.MkdirAll(dir, 0o755))
			b.check(os.WriteFile(filepath.Join(dir, name+"-"+view.name+".png"), picture, 0o644))
		}
	}
}
