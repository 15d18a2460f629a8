package layout

import (
	"errors"
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

const (
	limitsPage = "docs/reference/limits.md"
	// limitsSources says what enforces each figure of the page, in a form that its head describes.
	limitsSources = "internal/layout/testdata/limits.txt"
)

var (
	// notProse is a link's target, an HTTP status, or code. Code that is only a number still counts as a figure.
	notProse = regexp.MustCompile("\\]\\([^)]*\\)|HTTP \\d{3}|`[\\d,.]*([^`]*)`")
	figure   = regexp.MustCompile(`(?i)\b(10[⁰¹²³⁴⁵⁶⁷⁸⁹]+|\d+(?:,\d{3})*(?:\.\d+)?|(?:half|third|quarter|two|three|four|five|six|seven|eight|nine|ten)\b)` +
		`(?: ([KMG]iB|second|minute|hour|day|week)s?\b)?|\b(?:an?|one) (minute|hour|day|week)\b`)
	// sourceTerm is a place in a file, a package's constant, or a unit.
	sourceTerm = regexp.MustCompile("([\\w/.]+)`([^`]*)`|([a-z][\\w/]*)\\.(\\w+)|[A-Za-z]+")

	superscripts = strings.NewReplacer("⁰", "0", "¹", "1", "²", "2", "³", "3", "⁴", "4", "⁵", "5", "⁶", "6", "⁷", "7", "⁸", "8", "⁹", "9")
	numberWords  = map[string]string{
		"": "1", "half": "1/2.0", "third": "1/3.0", "quarter": "1/4.0",
		"two": "2", "three": "3", "four": "4", "five": "5", "six": "6", "seven": "7", "eight": "8", "nine": "9", "ten": "10",
	}
	units = map[string]time.Duration{
		"": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "millisecond": time.Millisecond,
		"second": time.Second, "minute": time.Minute, "hour": time.Hour, "day": 24 * time.Hour, "week": 7 * 24 * time.Hour,
	}
)

func calculate(arithmetic string) (constant.Value, error) {
	result, err := types.Eval(token.NewFileSet(), nil, token.NoPos, arithmetic)
	if err != nil || result.Value == nil || constant.ToFloat(result.Value).Kind() != constant.Float {
		return nil, errors.Join(fmt.Errorf("%s is not a number", arithmetic), err)
	}
	return result.Value, nil
}

// A statedFigure is a number on the page, with its unit.
type statedFigure struct {
	text   string
	number string
	unit   time.Duration
}

func figuresIn(line string) (all []statedFigure) {
	line = notProse.ReplaceAllStringFunc(line, func(found string) string {
		if found[0] == '`' && notProse.FindStringSubmatch(found)[1] == "" {
			return found
		}
		return ""
	})
	for _, match := range figure.FindAllStringSubmatch(line, -1) {
		number := strings.ReplaceAll(match[1], ",", "")
		if digits, isWord := numberWords[strings.ToLower(number)]; isWord {
			number = digits
		} else if power := superscripts.Replace(number); power != number {
			number = "1e" + strings.TrimPrefix(power, "10")
		}
		all = append(all, statedFigure{match[0], number, units[strings.ToLower(match[2]+match[3])]})
	}
	return all
}

// constants evaluates the repository's constants. It parses only the packages that it is asked about, and checks no types.
type constants struct {
	files    fs.FS
	byFolder map[string]map[string][]declaration
}

type declaration struct {
	file  string
	value ast.Expr
}

func (c constants) parse(name string) (*ast.File, error) {
	text, err := fs.ReadFile(c.files, name)
	if err != nil {
		return nil, err
	}
	return parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
}

// declared includes the constants inside functions.
func (c constants) declared(folder string) (map[string][]declaration, error) {
	if all, known := c.byFolder[folder]; known {
		return all, nil
	}
	all := map[string][]declaration{}
	names, _ := fs.Glob(c.files, folder+"/*.go")
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := c.parse(name)
		if err != nil {
			return nil, err
		}
		for node := range ast.Preorder(file) {
			if group, ok := node.(*ast.GenDecl); ok && group.Tok == token.CONST {
				for _, spec := range group.Specs {
					line := spec.(*ast.ValueSpec)
					for i, value := range line.Values {
						all[line.Names[i].Name] = append(all[line.Names[i].Name], declaration{name, value})
					}
				}
			}
		}
	}
	c.byFolder[folder] = all
	return all, nil
}

func (c constants) named(folder, name string) (string, error) {
	all, err := c.declared(folder)
	if err != nil || len(all[name]) != 1 {
		return "", errors.Join(fmt.Errorf("%s has %d constants named %s", folder, len(all[name]), name), err)
	}
	return c.expand(all[name][0].file, all[name][0].value)
}

// expand rewrites an expression of a file as arithmetic on literals.
func (c constants) expand(file string, expression ast.Expr) (string, error) {
	switch e := expression.(type) {
	case *ast.BasicLit:
		return e.Value, nil
	case *ast.CompositeLit:
		return strconv.Itoa(len(e.Elts)), nil
	case *ast.ParenExpr:
		return c.expand(file, e.X)
	case *ast.Ident:
		return c.named(path.Dir(file), e.Name)
	case *ast.BinaryExpr:
		left, leftErr := c.expand(file, e.X)
		right, rightErr := c.expand(file, e.Y)
		return fmt.Sprintf("(%s %s %s)", left, e.Op, right), errors.Join(leftErr, rightErr)
	case *ast.SelectorExpr:
		pkg := types.ExprString(e.X)
		if unit, known := units[strings.ToLower(e.Sel.Name)]; known && pkg == "time" {
			return fmt.Sprintf("%d", unit), nil
		}
		parsed, err := c.parse(file)
		if err != nil {
			return "", err
		}
		for _, imported := range parsed.Imports {
			if folder, ours := strings.CutPrefix(strings.Trim(imported.Path.Value, `"`), "bulkhead/"); ours && path.Base(folder) == pkg {
				return c.named(folder, e.Sel.Name)
			}
		}
	}
	return "", fmt.Errorf("%s in %s is not a constant", types.ExprString(expression), file)
}

// at expands the expression that stands for the @ of a pattern. That reaches a flag's default, or a number with no name.
func (c constants) at(file, pattern string) (string, error) {
	text, err := fs.ReadFile(c.files, file)
	if err != nil {
		return "", err
	}
	holes := strings.NewReplacer("@", `(\[\]\w+\{.*\}|[^,\n]+?)`, " _,", `\s+[^,\n]+,`, " ", `\s+`)
	search := holes.Replace(regexp.QuoteMeta(pattern))
	if strings.HasSuffix(pattern, "@") {
		search += `\n`
	}
	found := regexp.MustCompile(search).FindAllSubmatch(text, -1)
	if len(found) != 1 || len(found[0]) != 2 {
		return "", fmt.Errorf("%s has %d places like `%s`, which needs one, and one @", file, len(found), pattern)
	}
	expression, err := parser.ParseExpr(string(found[0][1]))
	if err != nil {
		return "", fmt.Errorf("%s in %s: %w", found[0][1], file, err)
	}
	return c.expand(file, expression)
}

// evaluate takes a line of limitsSources, and returns the value of each side of its equals signs.
func (c constants) evaluate(source string) (values []constant.Value, err error) {
	arithmetic := sourceTerm.ReplaceAllStringFunc(source, func(term string) (expanded string) {
		var failure error
		switch match, unit := sourceTerm.FindStringSubmatch(term), units[strings.ToLower(term)]; {
		case match[1] != "":
			expanded, failure = c.at(match[1], match[2])
		case match[3] != "":
			expanded, failure = c.named(match[3], match[4])
		case unit != 0:
			expanded = fmt.Sprintf("%d", unit)
		default:
			failure = fmt.Errorf("%s is not a unit", term)
		}
		err = errors.Join(err, failure)
		return "(1.0 * " + expanded + ")" // So that dividing by it is exact.
	})
	if err != nil {
		return nil, err
	}
	for side := range strings.SplitSeq(arithmetic, " = ") {
		value, err := calculate(side)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func (c constants) compare(stated statedFigure, source string) error {
	if reason, unchecked := strings.CutPrefix(source, "unchecked: "); unchecked && reason != "" {
		return nil
	}
	if !strings.ContainsAny(source, ".`") {
		return fmt.Errorf("%s names nothing in the code", source)
	}
	unit := constant.MakeInt64(int64(stated.unit))
	want, pageErr := calculate(stated.number)
	values, err := c.evaluate(source)
	if err = errors.Join(pageErr, err); err != nil {
		return err
	}
	for _, value := range values {
		if got := constant.BinaryOp(value, token.QUO, unit); constant.Compare(got, token.NEQ, want) {
			number, _ := constant.Float64Val(got)
			return fmt.Errorf("%s gives %s", source, strconv.FormatFloat(number, 'f', -1, 64))
		}
	}
	return nil
}

// checkLimits returns how many figures the page has, and each way in which it and the code differ.
func checkLimits(files fs.FS, page, mapping string) (count int, problems []string) {
	var section, item string
	var unused []string
	sources := map[string][]string{}
	for line := range strings.SplitSeq(mapping, "\n") {
		if title, isHeading := strings.CutPrefix(line, "## "); isHeading {
			section = title
		} else if source, indented := strings.CutPrefix(line, "\t"); indented {
			sources[item] = append(sources[item], source)
		} else if line != "" && !strings.HasPrefix(line, "//") {
			item = section + ": " + line
			unused = append(unused, item)
		}
	}
	known := constants{files, map[string]map[string][]declaration{}}
	for i, line := range strings.Split(page, "\n") {
		if title, isHeading := strings.CutPrefix(line, "## "); isHeading {
			section = title
		}
		label, _, _ := strings.Cut(strings.TrimPrefix(line, "- "), ": ")
		item = section + ": " + label
		unused = slices.DeleteFunc(unused, func(other string) bool { return other == item })
		where, figures := fmt.Sprintf("%s:%d (%s)", limitsPage, i+1, item), figuresIn(line)
		if count += len(figures); len(figures) != len(sources[item]) {
			problems = append(problems, fmt.Sprintf("%s has %d figures, but %s has sources for %d", where, len(figures), limitsSources, len(sources[item])))
			continue
		}
		for n, stated := range figures {
			if err := known.compare(stated, sources[item][n]); err != nil {
				problems = append(problems, fmt.Sprintf("%s says %s, but %v", where, stated.text, err))
			}
		}
	}
	for _, item := range unused {
		problems = append(problems, fmt.Sprintf("%s has %q, which %s lacks", limitsSources, item, limitsPage))
	}
	return count, problems
}

func TestEveryLimitInTheManualIsTheCodes(t *testing.T) {
	count, problems := checkLimits(repository, read(t, limitsPage), read(t, limitsSources))
	for _, problem := range problems {
		t.Error(problem)
	}
	t.Logf("%d figures", count)
	if count == 0 {
		t.Error("the page has no figure")
	}
}

func TestALimitThatDiffersIsNoticed(t *testing.T) {
	const (
		page    = "## API\n- A body: 2 MiB, within 30 seconds.\n"
		mapping = "## API\nA body\n\tapi.maxBody\n\tapi/api.go`\"wait\", @)`\n"
		source  = "package api\nconst maxBody, piece = 2 * piece, 1 << 20\nvar wait = flag(\"wait\", 30*time.Second)\n"
	)
	for _, c := range []struct{ name, from, to, want string }{
		{"nothing", "", "", ""},
		{"a figure", "2 MiB", "3 MiB", "limits.md:2 (API: A body) says 3 MiB, but api.maxBody gives 2"},
		{"a unit", "30 seconds", "30 minutes", "gives 0.5"},
		{"a constant", "1 << 20", "1 << 21", "says 2 MiB, but api.maxBody gives 4"},
		{"a default", "30*time", "40*time", "gives 40"},
		{"a second source", "\tapi.maxBody", "\tapi.maxBody = api.piece", "gives 1"},
		{"a constant's name", "const maxBody", "const most", "0 constants named maxBody"},
		{"a flag's name", `flag("wait"`, `flag("patience"`, "0 places like"},
		{"a source that is only a number", "\tapi.maxBody", "\t2 * MiB", "names nothing"},
		{"a new figure", "seconds.", "seconds, for an hour.", "has 3 figures"},
		{"a new item", "seconds.", "seconds.\n- Names: `64`.", "(API: Names) has 1 figures"},
		{"a lost item", "- A body: 2 MiB, within 30 seconds.", "", "limits.md lacks"},
	} {
		t.Run(c.name, func(t *testing.T) {
			edit := strings.NewReplacer(c.from, c.to).Replace
			_, problems := checkLimits(fstest.MapFS{"api/api.go": {Data: []byte(edit(source))}}, edit(page), edit(mapping))
			if got := strings.Join(problems, "\n"); !strings.Contains(got, c.want) || c.want == "" && got != "" {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
