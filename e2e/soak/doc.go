// Package soak injects faults into a Bulkhead that is under load, and checks after each that
// nothing was lost, repeated or leaked. `make test` injects each kind once, and `make soak` many.
package soak
