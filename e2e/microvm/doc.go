// Package microvm tests the built program with the Firecracker driver. The tests
// with the build tag firecracker need KVM, and `make test-firecracker` runs them.
package microvm
