// Package sheet writes CSV in which a spreadsheet takes no cell for a formula.
package sheet

import (
	"encoding/csv"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Write puts an apostrophe before each cell that would start a formula. It edits rows.
func Write(w io.Writer, rows [][]string) error {
	for _, row := range rows {
		for i, cell := range row {
			if first, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(cell, unicode.IsSpace)); strings.ContainsRune("=+-@＝＋－＠", first) {
				row[i] = "'" + cell
			}
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}
