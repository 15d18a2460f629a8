// Package provenance says who built a server's own package or image. It has the values: install
// fetches the Evidence, and the package sigstore turns that into a Record.
//
// A Record proves where an artifact came from, and not that it is harmless: anyone can sign their own.
package provenance

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// Status is what came of a check.
type Status string

// The statuses. Unchecked is for a registry or a trust root that was out of reach.
const (
	Verified  Status = "verified"
	None      Status = "none"
	Invalid   Status = "invalid"
	Unchecked Status = "unchecked"
)

// Record is the result of a check. It is a stored format.
type Record struct {
	Status Status `json:"status"`
	// Reason is a sentence, unless it is Verified.
	Reason string `json:"reason,omitempty"`
	// Artifact is the locked hash that was checked.
	Artifact string `json:"artifact,omitempty"`
	Origin
	Ref      string    `json:"ref,omitempty"`
	Commit   string    `json:"commit,omitempty"`
	Run      string    `json:"run,omitempty"`
	SignedAt time.Time `json:"signed_at,omitzero"`
}

// Origin is what stays the same from one release to the next. It is all from the signing certificate.
type Origin struct {
	Repository string `json:"repository,omitempty"`
	// RepositoryID tells a repository from a later one of the same name. Old certificates have none.
	RepositoryID string `json:"repository_id,omitempty"`
	Workflow     string `json:"workflow,omitempty"`
	// Signer is set in place of those where a person or a service account signed.
	Signer string `json:"signer,omitempty"`
	// Issuer is the identity provider that vouched for it.
	Issuer string `json:"issuer,omitempty"`
}

func (o Origin) String() string {
	if o.Repository == "" {
		return fmt.Sprintf("%s, as %s knows them", o.Signer, o.Issuer)
	}
	return fmt.Sprintf("%s in %s", cmp.Or(o.Workflow, "a workflow"), o.Repository)
}

// IsVerified takes nil too.
func (r *Record) IsVerified() bool { return r != nil && r.Status == Verified }

// Departure says, in words that follow a version's name, how next has lost or changed what was
// verified of r. It is "" if it hasn't. Either may be nil.
func (r *Record) Departure(next *Record) string {
	if !r.IsVerified() {
		return ""
	}
	if !next.IsVerified() {
		return fmt.Sprintf("has no verified provenance, and the version before came from %s", r.Origin)
	}
	was, now := r.Origin, next.Origin
	switch was.RepositoryID, now.RepositoryID = cmp.Or(was.RepositoryID, now.RepositoryID), cmp.Or(now.RepositoryID, was.RepositoryID); {
	case was == now:
		return ""
	case was.String() == now.String():
		return fmt.Sprintf("comes from another repository that has the name %s", now.Repository)
	}
	return fmt.Sprintf("comes from %s, and the version before came from %s", now, was)
}

// Format is the form that Evidence has.
type Format int

// The formats.
const (
	// NPM is a registry's list of attestations, and PyPI a provenance object of PEP 740.
	NPM Format = iota
	PyPI
	// Bundle is a Sigstore bundle that refers to an image.
	Bundle
	// Cosign is a payload that cosign signed, with the Annotations of its layer.
	Cosign
)

// The limits of Evidence.
const (
	MaxEvidenceBytes = 4 << 20
	// MaxSignatures bounds those that are looked at for one artifact.
	MaxSignatures = 16
)

// Evidence is what a registry offers about an artifact. None of it is trusted.
type Evidence struct {
	Format      Format
	Data        []byte
	Annotations map[string]string
	// Algorithm and Digest are what it must be about. They come from the lock.
	Algorithm string
	Digest    []byte
}

// Config is what builds need. With the zero value, they check nothing.
type Config struct {
	// Verify leaves the Record's Artifact to its caller.
	Verify func(context.Context, []Evidence) Record
	// Required reports whether the operator refuses a source without verified provenance.
	Required func(context.Context) (bool, error)
}
