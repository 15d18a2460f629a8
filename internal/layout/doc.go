// Package layout holds the tests of the repository's shape: which folder may
// import which, and why, and whether the manual's links lead somewhere.
package layout
