package runtimetest

import (
	"os"
	"testing"
)

// `make test-images` runs this to build the shared images ahead of the other tests.
func TestAnInstanceBorrowsTheSharedImages(t *testing.T) {
	_, first := NewInstance(t)
	_, second := NewInstance(t)
	a, errA := os.Stat(first.Base)
	b, errB := os.Stat(second.Base)
	if errA != nil || errB != nil || first.Base == second.Base || !os.SameFile(a, b) {
		t.Errorf("%s and %s are not one file: %v %v", first.Base, second.Base, errA, errB)
	}
}
