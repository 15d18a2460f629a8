// Package rawjson reads and edits JSON without decoding it, so that whatever is
// not touched keeps its bytes: unknown fields, their order, and big numbers.
//
// Names match exactly. A value of the wrong kind reads as absent, and nothing
// here changes the bytes that it is given.
package rawjson

import (
	"bytes"
	"slices"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Value is one JSON value, or nil for none.
type Value = jsontext.Value

// Lenient accepts repeated names, and the escaped lone surrogate that JavaScript
// writes when it cuts a string.
var Lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// Member is one name of an object, and its value.
type Member struct {
	Name  string
	Value Value
	// quoted is the name as it was written.
	quoted Value
}

// Object is an object's members in order. Its methods return an edited copy.
type Object []Member

// walk calls visit with each of the values inside an object or an array, names
// included, as slices of container.
func walk(container Value, opens, closes jsontext.Kind, visit func(Value) bool) {
	if container.Kind() != opens {
		return
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(container), Lenient)
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != closes {
		var value Value
		value, err = decoder.ReadValue()
		if end := int(decoder.InputOffset()); err != nil || !visit(container[end-len(value):end:end]) {
			return
		}
	}
}

func members(object Value, visit func(Member) bool) {
	var name Value
	walk(object, '{', '}', func(value Value) bool {
		if name == nil {
			name = value
			return true
		}
		member := Member{Text(name), value, name}
		name = nil
		return visit(member)
	})
}

// Parse returns an object's members.
func Parse(object Value) (parsed Object) {
	members(object, func(m Member) bool {
		parsed = append(parsed, m)
		return true
	})
	return parsed
}

// Elements returns an array's elements.
func Elements(array Value) (elements []Value) {
	walk(array, '[', ']', func(element Value) bool {
		elements = append(elements, element)
		return true
	})
	return elements
}

// Get follows a path of names. Of a repeated name it takes the first.
func Get(value Value, path ...string) Value {
	for _, name := range path {
		object := value
		value = nil
		members(object, func(m Member) bool {
			if m.Name == name {
				value = m.Value
			}
			return value == nil
		})
	}
	return value
}

// Set returns object with value at the end of a path, making objects on the way.
func Set(object, value Value, path ...string) Value {
	if len(path) == 0 {
		return value
	}
	return Parse(object).Set(value, path...).Value()
}

// Get follows a path of names.
func (o Object) Get(name string, deeper ...string) Value {
	for _, m := range o {
		if m.Name == name {
			return Get(m.Value, deeper...)
		}
	}
	return nil
}

// Set puts value at the end of a path. A name that was repeated no longer is.
func (o Object) Set(value Value, path ...string) Object {
	name := path[0]
	member := Member{name, Set(o.Get(name), value, path[1:]...), Quote(name)}
	at := slices.IndexFunc(o, func(m Member) bool { return m.Name == name })
	if at < 0 {
		at = len(o)
	}
	return slices.Insert(o.Without(name), at, member)
}

// Without removes members.
func (o Object) Without(names ...string) Object {
	return slices.DeleteFunc(slices.Clone(o), func(m Member) bool { return slices.Contains(names, m.Name) })
}

// Value writes the object out.
func (o Object) Value() Value {
	size := 2
	for _, m := range o {
		size += len(m.quoted) + len(m.Value) + 2
	}
	out := append(make(Value, 0, size), '{')
	for i, m := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, m.quoted...), ':'), m.Value...)
	}
	return append(out, '}')
}

// Array writes elements out.
func Array[T ~[]byte](elements []T) Value {
	out := Value{'['}
	for i, element := range elements {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, element...)
	}
	return append(out, ']')
}

// Text returns a string's content, and "" for anything else.
func Text(value Value) string {
	if value.Kind() != '"' {
		return ""
	}
	unquoted, _ := jsontext.AppendUnquote(make([]byte, 0, len(value)), value) // A lone surrogate becomes U+FFFD.
	// Nothing else has these bytes, and a result's may be many megabytes.
	return unsafe.String(unsafe.SliceData(unquoted), len(unquoted))
}

// Quote returns text as a string.
func Quote(text string) Value {
	quoted, _ := jsontext.AppendQuote(nil, text) // Invalid UTF-8 is replaced, and reported needlessly.
	return quoted
}

// True reports whether the value is true.
func True(value Value) bool { return value.Kind() == 't' }

// Canonical returns the same bytes for values that differ only in how they are
// written. Numbers are compared as floats.
func Canonical(value Value) string {
	canonical := value.Clone()
	if canonical.Canonicalize(Lenient) != nil {
		return string(value)
	}
	return string(canonical)
}
