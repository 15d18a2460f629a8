package policy

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bulkhead/internal/fault"
)

// Comparison is one way in which a built rule can look at an argument.
type Comparison struct {
	Name, Words string
	// Kind is the type of argument that it is for, in JSON Schema's word, or "" for any.
	Kind string
	// test is CEL in which ARGUMENT is the argument and VALUE the value. negated has the rule match where that doesn't hold.
	test    string
	negated bool
}

// TakesValue reports whether it compares the argument with something.
func (c Comparison) TakesValue() bool { return strings.Contains(c.test, "VALUE") }

// Each test of a number or a switch fails on a value that is neither, and so denies. Plain equality would
// let "5" pass for other than 5, which a lenient server then takes as 5.
var comparisons = []Comparison{
	{"is", "is", "string", "ARGUMENT == VALUE", false},
	{"is-not", "is not, or is left out", "string", "ARGUMENT == VALUE", true},
	{"contains", "contains", "string", "ARGUMENT.contains(VALUE)", false},
	{"starts", "starts with", "string", "ARGUMENT.startsWith(VALUE)", false},
	{"like", "is like a pattern with *", "string", "glob(ARGUMENT, VALUE)", false},
	{"inside", "is a path inside the folder", "string", "pathUnder(ARGUMENT, VALUE)", false},
	{"outside", "is a path outside the folder, or is left out", "string", "pathUnder(ARGUMENT, VALUE)", true},
	{"in-domain", "is a URL in the domain", "string", "hostUnder(urlHost(ARGUMENT), VALUE)", false},
	{"off-domain", "is a URL outside the domain, or is left out", "string", "hostUnder(urlHost(ARGUMENT), VALUE)", true},
	{"more", "is more than", "number", "ARGUMENT > VALUE", false},
	{"less", "is less than", "number", "ARGUMENT < VALUE", false},
	{"equals", "equals", "number", "double(ARGUMENT) == double(VALUE)", false},
	{"true", "is true", "boolean", "bool(ARGUMENT)", false},
	{"not-true", "is false, or is left out", "boolean", "bool(ARGUMENT)", true},
	{"given", "is given", "", "", false},
	{"absent", "is left out", "", "", true},
}

// ComparisonsFor lists those for a type of argument, the likeliest first.
func ComparisonsFor(kind string) []Comparison {
	return slices.DeleteFunc(slices.Clone(comparisons), func(c Comparison) bool { return c.Kind != "" && c.Kind != kind })
}

// Condition is a rule's condition as a person picks it. Each of its first three parts may be "" for any.
type Condition struct {
	Server, Tool, Argument string
	// List says that the argument is a list. The condition then holds if it does for any item.
	List       bool
	Comparison Comparison
	Value      string
}

var (
	identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	keywords   = strings.Fields("as break const continue else false for function if import in let loop namespace null package return true var void while")
)

// CEL spells the condition out.
func (c Condition) CEL() (string, error) {
	var parts []string
	for _, name := range [][2]string{{"server", c.Server}, {"tool", c.Tool}} {
		if name[1] != "" {
			parts = append(parts, name[0]+" == "+strconv.Quote(name[1]))
		}
	}
	if c.Argument != "" {
		test, err := c.ofArgument()
		if err != nil {
			return "", err
		}
		parts = append(parts, test)
	}
	if parts == nil {
		return "true", nil
	}
	return strings.Join(parts, " && "), nil
}

func (c Condition) ofArgument() (string, error) {
	argument, test := "args."+c.Argument, "has(args."+c.Argument+")"
	if quoted := strconv.Quote(c.Argument); !identifier.MatchString(c.Argument) || slices.Contains(keywords, c.Argument) {
		argument, test = "args["+quoted+"]", quoted+" in args"
	}
	value, err := c.literal()
	if err != nil {
		return "", err
	}
	fill := func(subject string) string {
		return strings.NewReplacer("ARGUMENT", subject, "VALUE", value).Replace(c.Comparison.test)
	}
	switch quantifier := map[bool]string{false: "exists", true: "all"}[c.Comparison.negated]; {
	case c.Comparison.test == "":
	case c.List:
		test += fmt.Sprintf(" && %s.%s(item, %s)", argument, quantifier, fill("item"))
	default:
		test += " && " + fill(argument)
	}
	if c.Comparison.negated {
		return "!(" + test + ")", nil
	}
	return test, nil
}

func (c Condition) literal() (string, error) {
	switch {
	case !c.Comparison.TakesValue():
		return "", nil
	case c.Value == "":
		return "", fault.BadField("value", "Enter what to compare it with.")
	case c.Comparison.Kind != "number":
		return strconv.Quote(strings.ToValidUTF8(c.Value, "")), nil
	}
	if whole, err := strconv.ParseInt(c.Value, 10, 64); err == nil {
		return strconv.FormatInt(whole, 10), nil
	}
	number, err := strconv.ParseFloat(c.Value, 64)
	if err != nil || math.IsInf(number, 0) || math.IsNaN(number) {
		return "", fault.BadField("value", "Enter a number in digits, such as 5000 or 0.5.")
	}
	return strconv.FormatFloat(number, 'g', -1, 64), nil
}
