package policy

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/rawjson"
)

const (
	// maxValues bounds the values of the arguments that a rule can look into. Names count.
	maxValues = 500_000
	// worthKeeping is the work, in bytes, from which a value is made only once.
	// Each item of a container counts as bytesPerItem.
	worthKeeping, bytesPerItem = 256, 16
)

// arguments is where each value of a JSON object lies. A value becomes CEL's, which
// is a hundred times larger, only when a rule reaches it.
type arguments struct {
	raw rawjson.Value
	// places are in the order of the text. An object's names and values come in turn.
	places []place
	kept   map[placeIndex]ref.Val
}

type placeIndex int32

type place struct {
	start, end int32
	// next is the first place that is not inside this one.
	next placeIndex
}

// decode returns a JSON object as a CEL value, which is an error if it is too large.
// Anything else reads as an empty object.
func decode(raw rawjson.Value) ref.Val {
	if raw.Kind() != '{' {
		raw = rawjson.Value("{}")
	}
	a := &arguments{raw: raw, kept: map[placeIndex]ref.Val{}}
	if err := a.index(jsontext.NewDecoder(bytes.NewBuffer(raw), rawjson.Lenient)); err != nil {
		return types.WrapErr(err)
	}
	return a.NativeToValue(placeIndex(0))
}

func (a *arguments) index(decoder *jsontext.Decoder) (err error) {
	own := len(a.places)
	if own == maxValues {
		return fmt.Errorf("the arguments hold more than %d values", maxValues)
	}
	a.places = append(a.places, place{})
	var start int64
	if kind := decoder.PeekKind(); kind == '{' || kind == '[' {
		_, err = decoder.ReadToken()
		for start = decoder.InputOffset() - 1; err == nil && decoder.PeekKind() != '}' && decoder.PeekKind() != ']'; {
			err = a.index(decoder)
		}
		if err == nil {
			_, err = decoder.ReadToken()
		}
	} else {
		var value jsontext.Value
		value, err = decoder.ReadValue()
		start = decoder.InputOffset() - int64(len(value))
	}
	a.places[own] = place{int32(start), int32(decoder.InputOffset()), placeIndex(len(a.places))}
	return err
}

// NativeToValue makes arguments the adapter of its own lists and maps, whose items are places.
func (a *arguments) NativeToValue(native any) ref.Val {
	at, isPlace := native.(placeIndex)
	if !isPlace {
		return types.DefaultTypeAdapter.NativeToValue(native)
	}
	value, known := a.kept[at]
	if !known {
		var work int
		if value, work = a.value(at); work >= worthKeeping {
			a.kept[at] = value
		}
	}
	return value
}

func (a *arguments) written(at placeIndex) rawjson.Value {
	return a.raw[a.places[at].start:a.places[at].end]
}

func (a *arguments) value(at placeIndex) (_ ref.Val, work int) {
	written := a.written(at)
	switch written.Kind() {
	case '"':
		return types.String(rawjson.Text(written)), len(written)
	case '0':
		return number(string(written)), len(written)
	case 'n':
		return types.NullValue, 0
	case 't', 'f':
		return types.Bool(rawjson.True(written)), 0
	}
	var items []placeIndex
	for item := at + 1; item < a.places[at].next; item = a.places[item].next {
		items = append(items, item)
	}
	if work = len(items) * bytesPerItem; written.Kind() == '[' {
		return types.NewDynamicList(a, items), work
	}
	members, spellings := make(map[string]any, len(items)/2), make(map[string][2]string, len(items)/2)
	for i := 0; i < len(items); i += 2 {
		name := rawjson.Text(a.written(items[i]))
		folded := fold(name)
		members[name], spellings[folded], work = items[i+1], [2]string{name, spellings[folded][0]}, work+len(name)
	}
	return &object{types.NewStringInterfaceMap(a, members), spellings}, work
}

// object is a JSON object that can't show a rule one value and a server another.
// Some servers read "Path" as "path", so asking for a name fails if the object has
// that name in another case, with or without the one asked for.
type object struct {
	traits.Mapper
	// spellings holds the names by their folded form. Two are enough to tell.
	spellings map[string][2]string
}

func fold(name string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, name)
}

func (o *object) Find(key ref.Val) (ref.Val, bool) {
	if name, isText := key.(types.String); isText {
		for _, spelling := range o.spellings[fold(string(name))] {
			if spelling != "" && spelling != string(name) {
				return types.NewErr("the key %.100q differs from %.100q only by case", spelling, string(name)), true
			}
		}
	}
	return o.Mapper.Find(key)
}

func (o *object) Get(key ref.Val) ref.Val {
	if value, found := o.Find(key); found {
		return value
	}
	return o.Mapper.Get(key)
}

func (o *object) Contains(key ref.Val) ref.Val {
	value, found := o.Find(key)
	if types.IsError(value) {
		return value
	}
	return types.Bool(found)
}

// number keeps a whole number exact where it can.
func number(written string) ref.Val {
	if n, err := strconv.ParseInt(written, 10, 64); err == nil {
		return types.Int(n)
	}
	if n, err := strconv.ParseUint(written, 10, 64); err == nil {
		return types.Uint(n)
	}
	n, _ := strconv.ParseFloat(written, 64) // Out of range, it is an infinity.
	return types.Double(n)
}
