package policy

import (
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"

	"bulkhead/internal/toolname"
	"bulkhead/internal/wildcard"
)

// The other names of what a request uses: with its server's name in front, and as the
// tenant's URL lists it. They differ only for a name that clients would not accept.
// No condition can spell these variables.
const qualifiedTool, listedTool = "@qualified", "@listed"

func (in Input) namesAResource() bool {
	return in.Method != methodCall && in.Method != methodGetPrompt && strings.Contains(in.Name, ":")
}

func (in Input) qualifiedName() string {
	if in.namesAResource() {
		return in.Route.Name + toolname.URISeparator + in.Name
	}
	return in.Route.Name + toolname.Separator + in.Name
}

func (in Input) listedName() string {
	if in.namesAResource() {
		return in.qualifiedName()
	}
	return toolname.Qualify(in.Route.Name, in.Name)
}

// nameTests are the functions that compare a name with a text, each as the test that it makes of one.
var nameTests = map[string]func(text string) func(name string) bool{
	operators.Equals: against(sameText), operators.NotEquals: against(sameText), operators.In: against(sameText),
	overloads.StartsWith: against(strings.HasPrefix), overloads.EndsWith: against(strings.HasSuffix), overloads.Contains: against(strings.Contains),
	"glob": against(func(name, pattern string) bool { return wildcard.Match(pattern, name) }),
	overloads.Matches: func(pattern string) func(string) bool {
		compiled, err := regexp.Compile(pattern)
		return func(name string) bool { return err == nil && compiled.MatchString(name) }
	},
}

func sameText(a, b string) bool { return a == b }

func against(test func(name, text string) bool) func(string) func(string) bool {
	return func(text string) func(string) bool { return func(name string) bool { return test(name, text) } }
}

// mention is a text that a condition compares with the variable server or tool.
type mention struct {
	variable, function, text string
	// tidied says that the name is put in lower case or trimmed first.
	tidied bool
}

// A separator by itself, as in tool.contains("__"), is about a server's own names.
var serverInFront = regexp.MustCompile(`[[:alnum:])]__|__[[:alnum:](]|^\^?[a-z0-9*-]+\\?\+[[:alpha:]]+:|^[a-z0-9-]+\+\*?$`)

func (m mention) qualified() bool { return m.variable == "tool" && serverInFront.MatchString(m.text) }

func (m mention) exact() bool {
	return m.function == operators.Equals || m.function == operators.NotEquals || m.function == operators.In
}

func operandsOf(e ast.Expr) []ast.Expr {
	if e.AsCall().IsMemberFunction() {
		return append([]ast.Expr{e.AsCall().Target()}, e.AsCall().Args()...)
	}
	return e.AsCall().Args()
}

// mentionsIn returns what e compares a name with, if it is such a comparison.
func mentionsIn(e ast.Expr) (found []mention) {
	function, operands := e.AsCall().FunctionName(), operandsOf(e)
	if nameTests[function] == nil || len(operands) != 2 {
		return nil
	}
	subject, texts := operands[0], operands[1:]
	switch {
	case function == operators.In && operands[1].Kind() == ast.MapKind:
		texts = nil
		for _, entry := range operands[1].AsMap().Entries() {
			texts = append(texts, entry.AsMapEntry().Key())
		}
	case function == operators.In:
		texts = operands[1].AsList().Elements()
	case subject.Kind() == ast.LiteralKind && (function == operators.Equals || function == operators.NotEquals):
		subject, texts = operands[1], operands[:1]
	}
	tidied := false
	for subject.AsCall().IsMemberFunction() && slices.Contains([]string{"lowerAscii", "trim"}, subject.AsCall().FunctionName()) {
		subject, tidied = subject.AsCall().Target(), true
	}
	for _, operand := range texts {
		if text, isText := operand.AsLiteral().(types.String); isText && (subject.AsIdent() == "tool" || subject.AsIdent() == "server") {
			found = append(found, mention{subject.AsIdent(), function, string(text), tidied})
		}
	}
	return found
}

// readNames notes the names that a parsed condition has, and edits it so that a comparison
// of tool with a name such as "bank__transfer" is also made of the tool's other names.
func (r *rule) readNames(tree *ast.AST) {
	factory, lastID := ast.NewExprFactory(), ast.MaxID(tree)
	nextID := func(int64) int64 { lastID++; return lastID }
	// An error finds its line and column by the ID.
	copyID := func(old int64) int64 {
		if place, known := tree.SourceInfo().GetOffsetRange(old); known {
			tree.SourceInfo().SetOffsetRange(lastID+1, place)
		}
		return nextID(old)
	}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.AsSelect().Operand().AsIdent() == "args" {
			r.arguments = append(r.arguments, e.AsSelect().FieldName())
		}
		if e.Kind() != ast.CallKind {
			return
		}
		function, operands := e.AsCall().FunctionName(), operandsOf(e)
		if slices.Contains([]string{operators.OptSelect, operators.Index, operators.OptIndex}, function) && operands[0].AsIdent() == "args" {
			if name, isText := operands[1].AsLiteral().(types.String); isText {
				r.arguments = append(r.arguments, string(name))
			}
		}
		// A name that only picks between two values is a special case, which needn't be there.
		if function == operators.Conditional {
			for _, special := range mentionsIn(operands[0]) {
				if i := slices.Index(r.mentions, special); i >= 0 {
					r.mentions = slices.Delete(r.mentions, i, i+1)
				}
			}
		}
		found := mentionsIn(e)
		if r.mentions = append(r.mentions, found...); !slices.ContainsFunc(found, mention.qualified) {
			return
		}
		join := operators.LogicalOr
		if function == operators.NotEquals {
			join = operators.LogicalAnd
		}
		joined := factory.NewUnspecifiedExpr(copyID(e.ID()))
		joined.SetKindCase(e)
		for _, variable := range []string{qualifiedTool, listedTool} {
			other := factory.CopyExpr(e)
			other.RenumberIDs(copyID)
			for _, name := range operandsOf(other) {
				for name.AsCall().IsMemberFunction() {
					name = name.AsCall().Target()
				}
				if name.AsIdent() == "tool" {
					name.SetKindCase(factory.NewIdent(0, variable))
				}
			}
			joined = factory.NewCall(nextID(0), join, joined, other)
		}
		e.SetKindCase(joined)
	}))
}
