package forms

import (
	"maps"
	"slices"

	"bulkhead/internal/fault"
	"bulkhead/internal/rows"
)

// ParseList reads a list that has one input in each row.
func ParseList(text string) (items []string) {
	for _, cells := range rows.Parse(text, 1) {
		items = append(items, cells[0])
	}
	return items
}

// FormatList is the inverse of ParseList.
func FormatList(items []string) string {
	var list [][]string
	for _, item := range items {
		list = append(list, []string{item})
	}
	return rows.Format(list)
}

// ParsePairs reads a list of names and values. Its errors quote no value.
func ParsePairs(field, text string) (map[string]string, error) {
	pairs := map[string]string{}
	for i, cells := range rows.Parse(text, 2) {
		if _, twice := pairs[cells[0]]; twice {
			return nil, fault.BadField(field, "Row %d sets %.200q a second time.", i+1, cells[0])
		} else if cells[0] == "" {
			return nil, fault.BadField(field, "Row %d has a value and no name.", i+1)
		}
		pairs[cells[0]] = cells[1]
	}
	return pairs, nil
}

// FormatPairs is the inverse of ParsePairs.
func FormatPairs(pairs map[string]string) string {
	var list [][]string
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		list = append(list, []string{name, pairs[name]})
	}
	return rows.Format(list)
}
