package policy

import (
	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// CEL counts an operation on values whose types it learns late, as all arguments'
// are, as one step whatever their size, and counts it after it has run. So this
// file prices operations by their operands, and has a rule pay in advance for the
// two that can outgrow their inputs: a literal that repeats a value, and a regular
// expression.

const (
	// MaxCost bounds the rules of one call together. A step costs 1, and so do
	// bytesPerStep bytes of an operand.
	MaxCost      = 1_000_000
	bytesPerStep = 100
	// weighFunction has a name that no condition can spell.
	weighFunction = "@weigh"
)

// weighing declares a function that gives its operand back, for its weight times a factor.
var weighing = cel.Function(weighFunction, cel.Overload("weigh", []*cel.Type{cel.TypeParamType("T"), cel.IntType}, cel.TypeParamType("T"),
	cel.BinaryBinding(func(value, _ ref.Val) ref.Val { return value })))

// scale puts calls of weighFunction into a condition.
type scale struct {
	ast.ExprFactory
	lastID int64
}

func (s *scale) weigh(e ast.Expr, factor int) {
	s.lastID += 2
	inner := s.NewUnspecifiedExpr(s.lastID)
	inner.SetKindCase(e)
	e.SetKindCase(s.NewCall(0, weighFunction, inner, s.NewLiteral(s.lastID-1, types.Int(factor))))
}

type prices struct{}

func (prices) CallCost(function, _ string, operands []ref.Val, _ ref.Val) *uint64 {
	deep := function == weighFunction || function == operators.Equals || function == operators.NotEquals || function == operators.Add || function == operators.In
	var cost uint64
	for _, operand := range operands {
		_, accumulates := operand.(traits.MutableLister)
		_, isMap := operand.(traits.Mapper)
		if deep && !accumulates && (!isMap || function != operators.In) {
			addWeight(&cost, operand)
		} else {
			cost += length(operand) / bytesPerStep
		}
	}
	if function == weighFunction {
		factor, _ := operands[1].(types.Int)
		cost *= uint64(factor)
	}
	cost++
	return &cost
}

func length(value ref.Val) uint64 {
	switch value := value.(type) {
	case types.String:
		return uint64(len(value))
	case types.Bytes:
		return uint64(len(value))
	}
	return 0
}

// addWeight counts a value and all that is in it, and stops once that is too much.
func addWeight(total *uint64, value ref.Val) {
	*total += length(value) / bytesPerStep
	if optional, ok := value.(*types.Optional); ok && optional.HasValue() {
		addWeight(total, optional.GetValue())
	}
	if own, ok := value.(*object); ok {
		value = own.Mapper
	}
	container, ok := value.(traits.Iterable)
	if !ok {
		return
	}
	members, isMap := value.(traits.Mapper)
	for items := container.Iterator(); *total <= MaxCost && items.HasNext() == types.True; {
		item := items.Next()
		*total++
		if addWeight(total, item); isMap {
			addWeight(total, members.Get(item))
		}
	}
}
