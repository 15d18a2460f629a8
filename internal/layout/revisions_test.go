package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
)

var revisionLiteral = regexp.MustCompile(`^"(2024-11-05|2025-03-26|2025-06-18|2025-11-25|2026-07-28)"$`)

// testsARevision reports whether a node spells a revision out, or compares something with an era.
func testsARevision(node ast.Node) bool {
	isEra := func(e ast.Expr) bool {
		selector, ok := e.(*ast.SelectorExpr)
		if !ok {
			return false
		}
		pkg, _ := selector.X.(*ast.Ident)
		return selector.Sel.Name == "Era" || pkg != nil && pkg.Name == "bridge" && (selector.Sel.Name == "Handshake" || selector.Sel.Name == "Stateless")
	}
	switch node := node.(type) {
	case *ast.BasicLit:
		return revisionLiteral.MatchString(node.Value)
	case *ast.BinaryExpr:
		return isEra(node.X) || isEra(node.Y)
	case *ast.SwitchStmt:
		return isEra(node.Tag)
	}
	return false
}

func TestOnlyMCPKnowsRevisions(t *testing.T) {
	files, read := token.NewFileSet(), 0
	for folder := range inorder.Map(rules) {
		err := filepath.WalkDir(filepath.Join("..", "..", folder), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || folder == "mcp" || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "testdata") {
				return err
			}
			file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
			if read++; err == nil {
				ast.Inspect(file, func(node ast.Node) bool {
					if testsARevision(node) {
						t.Errorf("%s tests a revision or an era: ask mcp/bridge", files.Position(node.Pos()))
					}
					return true
				})
			}
			return err
		})
		if err != nil {
			t.Error(err)
		}
	}
	if read == 0 {
		t.Error("no file was read")
	}
}

func TestATestOfARevisionIsNoticed(t *testing.T) {
	for source, want := range inorder.Map(map[string]bool{`"2025-11-25"`: true, `c.Era == other`: true, `era != bridge.Stateless`: true, `c.Era.Status(reply) == 0`: false}) {
		if expr, err := parser.ParseExpr(source); err != nil || testsARevision(expr) != want {
			t.Errorf("%s: want %v, %v", source, want, err)
		}
	}
}
