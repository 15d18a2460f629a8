// Package builtin builds every entry of the built-in catalog, and reports what the
// scanner makes of its tools. That takes over ten minutes, so it runs only with
// `make check-catalog`.
package builtin
