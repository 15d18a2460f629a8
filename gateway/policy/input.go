package policy

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/catalog"
	"bulkhead/internal/rawjson"
	"bulkhead/tenants"
)

const (
	methodCall = "tools/call"
	// maxValues bounds the values of the arguments that a rule can look into.
	maxValues = 500_000
	// declaredAnnotations has a name that no condition can spell.
	declaredAnnotations = "@annotations"
)

// Input is a request as the rules see it.
type Input struct {
	Route  catalog.Route
	Method string
	// Name is the server's own for the tool, the prompt or the resource.
	Name string
	// Args is a JSON object, or nil.
	Args rawjson.Value
	Tool Tool
	Key  tenants.Key
	// These say that the session, or lately any of its key's, has used a private server.
	SessionReadPrivate, KeyReadPrivate bool
}

type variable struct {
	kind  *cel.Type
	value func(*activation) ref.Val
}

var (
	objectType      = cel.MapType(cel.StringType, cel.DynType)
	principalFields = []string{"id", "name", "role", "owner"}
)

func text(of func(*activation) string) variable {
	return variable{cel.StringType, func(a *activation) ref.Val { return types.String(of(a)) }}
}

func fact(of func(*activation) bool) variable {
	return variable{cel.BoolType, func(a *activation) ref.Val { return types.Bool(of(a)) }}
}

var variables = map[string]variable{
	"server": text(func(a *activation) string { return a.Route.Name }),
	"tool":   text(func(a *activation) string { return a.Name }),
	"method": text(func(a *activation) string { return a.Method }),
	"args": {objectType, func(a *activation) ref.Val {
		if a.args == nil {
			a.args = decode(a.Args)
		}
		return a.args
	}},
	"annotations":       {objectType, func(a *activation) ref.Val { return a.Tool.hints().withDefaults }},
	declaredAnnotations: {objectType, func(a *activation) ref.Val { return a.Tool.hints().declared }},
	"principal": {cel.MapType(cel.StringType, cel.StringType), func(a *activation) ref.Val {
		return types.NewStringStringMap(types.DefaultTypeAdapter, map[string]string{"id": a.Key.ID, "name": a.Key.Name, "role": string(a.Key.Role), "owner": a.Key.Owner})
	}},
	"confirmed_read_only":  fact(func(a *activation) bool { return a.Tool.Confirmed }),
	"runs_code":            fact(func(a *activation) bool { return a.Method == methodCall && a.Route.RunsCode(a.Name) }),
	"server_private":       fact(func(a *activation) bool { return a.Route.Private }),
	"reaches_internet":     fact(func(a *activation) bool { return a.Route.ReachesInternet }),
	"session_read_private": fact(func(a *activation) bool { return a.SessionReadPrivate }),
	"key_read_private":     fact(func(a *activation) bool { return a.KeyReadPrivate }),
}

// activation works a variable out only when a rule reads it.
type activation struct {
	Input
	args ref.Val
}

func (a *activation) ResolveName(name string) (any, bool) {
	v, known := variables[name]
	if !known {
		return nil, false
	}
	return v.value(a), true
}

func (a *activation) Parent() cel.Activation { return nil }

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

// decode returns a JSON object as a CEL value, which is an error if it is too large.
// Anything else reads as an empty object.
func decode(raw rawjson.Value) ref.Val {
	if raw.Kind() != '{' {
		raw = rawjson.Value("{}")
	}
	d := decoder{Decoder: jsontext.NewDecoder(bytes.NewBuffer(raw), rawjson.Lenient)}
	value, err := d.value()
	if err != nil {
		return types.WrapErr(err)
	}
	return value
}

type decoder struct {
	*jsontext.Decoder
	count int
}

func (d *decoder) value() (ref.Val, error) {
	if d.count++; d.count > maxValues {
		return nil, fmt.Errorf("the arguments hold more than %d values", maxValues)
	}
	token, err := d.ReadToken()
	switch kind := token.Kind(); {
	case err != nil:
		return nil, err
	case kind == '"':
		return types.String(token.String()), nil
	case kind == '0':
		return number(token.String()), nil
	case kind == 'n':
		return types.NullValue, nil
	case kind == 't' || kind == 'f':
		return types.Bool(token.Bool()), nil
	}
	// An object's names and values come in turn.
	var items []ref.Val
	isObject := token.Kind() == '{'
	for d.PeekKind() != '}' && d.PeekKind() != ']' {
		item, err := d.value()
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	if _, err := d.ReadToken(); err != nil || !isObject {
		return types.NewRefValList(types.DefaultTypeAdapter, items), err
	}
	members, spellings := make(map[ref.Val]ref.Val, len(items)/2), make(map[string][2]string, len(items)/2)
	for i := 0; i < len(items); i += 2 {
		name := string(items[i].(types.String))
		folded := fold(name)
		members[items[i]], spellings[folded] = items[i+1], [2]string{name, spellings[folded][0]}
	}
	return &object{types.NewRefValMap(types.DefaultTypeAdapter, members), spellings}, nil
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
