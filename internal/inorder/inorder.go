// Package inorder lets a test that keeps its cases in a map run them in the same order each time.
package inorder

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
)

// Map yields the entries of m, sorted by how their keys print.
func Map[K comparable, V any](m map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range slices.SortedFunc(maps.Keys(m), func(a, b K) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
			if value, still := m[key]; still && !yield(key, value) {
				return
			}
		}
	}
}
