// Package rows holds a list that a form shows as rows of inputs. A whole list is one text, with a
// line for each row and a tab between cells, so that it is compared and merged as any other value is.
//
// A cell that an input could not give back as it is, such as one with a line break, is in double
// quotes with Go's escapes.
package rows

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// maxColumns is above what any list has.
const maxColumns = 8

// Input names the inputs of one column of a list.
func Input(list string, column int) string { return fmt.Sprintf("%s[%d]", list, column) }

// Gather replaces the inputs of each list in a form with its text. Blank rows are left out.
func Gather(form url.Values) {
	for name, first := range form {
		list, isList := strings.CutSuffix(name, "[0]")
		if !isList || strings.HasSuffix(list, "]") {
			continue
		}
		var columns [maxColumns][]string
		for i := range columns {
			columns[i] = form[Input(list, i)]
			form.Del(Input(list, i))
		}
		typed := make([][]string, len(first))
		for _, column := range columns {
			for i, cell := range column[:min(len(column), len(typed))] {
				typed[i] = append(typed[i], strings.TrimSpace(separators.Replace(cell)))
			}
		}
		form.Set(list, join(typed))
	}
}

var separators = strings.NewReplacer("\t", " ", "\n", " ")

func join(typed [][]string) string {
	var lines []string
	for _, cells := range typed {
		if line := strings.TrimRight(strings.Join(cells, "\t"), "\t"); line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}

// Typed returns a list's rows as their inputs hold them, each with so many cells.
func Typed(text string, columns int) (typed [][]string) {
	for line := range strings.SplitSeq(text, "\n") {
		if line != "" {
			cells := make([]string, columns)
			copy(cells, strings.SplitN(line, "\t", columns))
			typed = append(typed, cells)
		}
	}
	return typed
}

// Parse is Typed, with the quotes undone.
func Parse(text string, columns int) [][]string {
	list := Typed(text, columns)
	for _, cells := range list {
		for i, cell := range cells {
			if inside, err := strconv.Unquote(cell); err == nil && cell[0] == '"' {
				cells[i] = inside
			}
		}
	}
	return list
}

// Format is the inverse of Parse.
func Format(list [][]string) string {
	typed := make([][]string, len(list))
	for i, cells := range list {
		for column, cell := range cells {
			if cell == "" && column == 0 || cell != strings.TrimSpace(cell) || strings.HasPrefix(cell, `"`) || strings.ContainsFunc(cell, unprintable) {
				cell = strconv.Quote(cell)
			}
			typed[i] = append(typed[i], cell)
		}
	}
	return join(typed)
}

func unprintable(r rune) bool { return !strconv.IsPrint(r) }
