// Package compat builds the published servers of servers.yaml, uses them, and writes
// the outcomes into results.md. That takes nearly two hours, so it runs
// only with `make compat`.
package compat
