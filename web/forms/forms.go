// Package forms reads what people type into the dashboard, and shows it again beside an error.
package forms

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

// Typed returns the named inputs of a form, to be shown again.
func Typed(values url.Values, names ...string) views.Form {
	form := views.Form{Values: map[string]string{}}
	if values.Has(views.SeenInput) {
		form.Values[views.SeenInput] = values.Get(views.SeenInput)
	}
	for _, name := range names {
		form.Values[name] = values.Get(name)
	}
	return form
}

// No write undoes another unasked. A form carries a digest of each value that it opened
// with, so that only what was edited is saved. A PUT keeps what it leaves out, and may
// name the state that it began at with If-Match.

// Merge puts the stored value in place of each of a form's that was not edited. It
// refuses the form if someone else has changed one that was. Either way, sent is then
// based on stored, so that sending it again goes through.
func Merge(sent url.Values, stored map[string]string) error {
	opened := strings.Fields(sent.Get(views.SeenInput))
	sent.Set(views.SeenInput, views.Seen(stored))
	if len(opened) == 0 { // No page of ours sent it, so it has no past to be stale by.
		return nil
	}
	var refusal *fault.Error
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		typed, now := views.Digest(name, sent.Get(name)), views.Digest(name, stored[name])
		if slices.Contains(opened, typed) {
			sent.Set(name, stored[name])
		} else if typed != now && !slices.Contains(opened, now) && refusal == nil {
			refusal = fault.New(fault.Conflict, "changed_meanwhile", "This was changed after you opened the page, so nothing was saved. Reload to see that change, or save again to replace it.")
			refusal.Field = name
		}
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

// ReloadInstead rewords Merge' refusal for a form that is not shown again.
func ReloadInstead(err error) error {
	if !fault.Is(err, fault.Conflict) {
		return err
	}
	return fault.New(fault.Conflict, "changed_meanwhile", "This was changed after you opened the page, so nothing was saved. The page now shows that change.")
}

// Edit returns a form that opens with stored values.
func Edit(stored map[string]string) views.Form {
	form := views.Form{Values: maps.Clone(stored)}
	form.Values[views.SeenInput] = views.Seen(stored)
	return form
}

// Checkbox returns the value that a browser sends for one.
func Checkbox(ticked bool) string { return map[bool]string{true: "on"}[ticked] }

// SplitRules reads a list that has commas or spaces between its entries.
func SplitRules(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// Money reads a form's amount, which is 0 if it is empty.
func Money(currency billing.Currency, field, text string) (int64, error) {
	amount, ok := currency.Parse(cmp.Or(strings.TrimSpace(text), "0"))
	if !ok {
		return 0, fault.BadField(field, "Write an amount such as %s, with no more decimals than that.", currency.Decimal(1250))
	}
	return amount, nil
}

// ReadNumber reads an input that must be a whole number.
func ReadNumber(values url.Values, name string, into *int) (err error) {
	if *into, err = strconv.Atoi(strings.TrimSpace(values.Get(name))); err != nil {
		return fault.BadField(name, "Enter a whole number.")
	}
	return nil
}

// formWords turns the API's field paths into the form's labels.
var formWords = strings.NewReplacer(
	"source.package must", "This must", "source.version must", "This must", "source.bin must", "This must", "source.python must", "This must", "source.features must", "This must",
	"in source.version", "in the Version field",
	`source.command must say how to start the server, such as ["node", "server.js"]`, "Say how to start the server, such as: node server.js",
	"pool.warm must", "The pool's size must", "pool.min must", "The minimum must", "pool.min (", "The minimum (", "pool.warm (", "the pool's size (",
	"limits.memory_mb must", "This must", "limits.cpus must", "This must", "limits.disk_mb must", "This must", "limits.processes must", "This must",
	"source.image must", "This must", "source.sha256 must", "This must", "either source.url or its content in source.bundle_base64", "a URL or a file",
	"either source.image or its content in source.module_base64", "a file or an image",
	"source.url must", "This must", "transport.port must", "This must", "transport.path must", "This must", "data.size_mb must", "This must",
	"timeouts.sleep_seconds must", "This must", "timeouts.idle_seconds must", "This must", "timeouts.call_seconds must", "This must", "timeouts.start_seconds must", "This must",
)

// BesideInput rewords an error about a definition to stand beside its input.
func BesideInput(err error) error {
	known, ok := errors.AsType[*fault.Error](err)
	if !ok {
		return err
	}
	reworded := *known
	reworded.Message = formWords.Replace(known.Message)
	reworded.Field = strings.TrimSuffix(known.Field, "_base64")
	// A list is one input.
	for _, list := range []string{"secrets", "egress.allow", "egress.block", "hosts", "places"} {
		if strings.HasPrefix(known.Field, list+".") {
			reworded.Field = list
		}
	}
	return &reworded
}

// BesideItsList moves an error about one line of a list of lines to that list's input.
func BesideItsList(form *views.Form) {
	if at := strings.LastIndexByte(form.Err.Field, '.'); at > 0 && form.Err.Kind == fault.Invalid {
		if _, isInput := form.Values[form.Err.Field[:at]]; isInput {
			form.Err.Field = form.Err.Field[:at]
		}
	}
}

// PatternLines returns the lines that aren't blank, or nil.
func PatternLines(typed string) (patterns []string) {
	for line := range strings.Lines(typed) {
		if line = strings.TrimSpace(line); line != "" {
			patterns = append(patterns, line)
		}
	}
	return patterns
}
