// Package layout holds the tests of the repository's shape: which folder may
// import which, as docs/internals/architecture.md lays it out.
package layout
