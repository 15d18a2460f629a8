package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
)

// rangesOverAMap returns the loops that range over a map which is written out in place.
func rangesOverAMap(root ast.Node) (found []token.Pos) {
	for node := range ast.Preorder(root) {
		if loop, ok := node.(*ast.RangeStmt); ok {
			if literal, ok := loop.X.(*ast.CompositeLit); ok {
				if _, ok := literal.Type.(*ast.MapType); ok {
					found = append(found, loop.Pos())
				}
			}
		}
	}
	return found
}

func TestNoTestRunsItsCasesInAMapsOrder(t *testing.T) {
	files := token.NewFileSet()
	for folder := range inorder.Map(rules) {
		err := filepath.WalkDir(filepath.Join("..", "..", folder), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			for _, at := range rangesOverAMap(file) {
				t.Errorf("%s ranges over a map, whose order changes from run to run: wrap it in inorder.Map", files.Position(at))
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	}
	for source, want := range inorder.Map(map[string]int{`func() { for range map[int]int{} {} }`: 1, `func() { for range []int{} {} }`: 0}) {
		if expr, err := parser.ParseExpr(source); err != nil || len(rangesOverAMap(expr)) != want {
			t.Errorf("%s: want %d, %v", source, want, err)
		}
	}
}
