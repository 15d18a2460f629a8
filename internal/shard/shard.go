// Package shard divides tenants between the fronts of a cluster. A tenant's shard follows from the
// last digit of its ID, so every process knows it without asking, and it never changes.
//
// Fronts lease shards, and not single tenants, so that a front can start and stop all of a shard's services
// together. A lease for each tenant would need every service to load and drop tenants one by one.
package shard

import "strings"

// Shard lists the hexadecimal digits that its tenants' IDs end in. The zero value has every
// tenant, as the front of one host does.
type Shard string

// All are a cluster's shards. They are a stored format.
var All = []Shard{"01", "23", "45", "67", "89", "ab", "cd", "ef"}

// First also does the work that is no tenant's, such as signing people in.
var First = All[0]

// Of returns a tenant's shard in a cluster. For what is no tenant's ID, that is the First.
func Of(tenantID string) Shard {
	for _, s := range All {
		if s.Has(tenantID) {
			return s
		}
	}
	return First
}

// Has reports whether a tenant is one of the shard's.
func (s Shard) Has(tenantID string) bool {
	return s == "" || tenantID != "" && strings.IndexByte(string(s), tenantID[len(tenantID)-1]) >= 0
}

// IsFirst is true of one host's shard too.
func (s Shard) IsFirst() bool { return s == "" || s == First }

// Where is Has as an SQL condition on a column of tenants' IDs.
func (s Shard) Where(column string) string {
	if s == "" {
		return "true"
	}
	return "strpos('" + string(s) + "', right(" + column + "::text, 1)) > 0"
}

// Own makes a name, such as a job queue's, the shard's own.
func (s Shard) Own(name string) string {
	if s == "" {
		return name
	}
	return name + "_" + string(s)
}
