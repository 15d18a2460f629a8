// Package sigstore verifies evidence of provenance with sigstore-go. It asks no service but for the
// public trust root, and for that only once there is something to verify.
package sigstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/tuf"
	"github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/theupdateframework/go-tuf/v2/metadata/fetcher"

	"bulkhead/internal/contain"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/provenance"
)

const (
	// rootLasts is how long the public root is used before it is fetched again, and retryAfter how long a failure to fetch it is.
	rootLasts    = 24 * time.Hour
	retryAfter   = time.Minute
	fetchTimeout = 15 * time.Second
	maxTextBytes = 500
)

// predicates are the statements that say who built or published a thing. An SBOM or a scan says neither.
var predicates = []string{
	"https://slsa.dev/provenance/v0.2", "https://slsa.dev/provenance/v1", "https://docs.pypi.org/attestations/publish/v1", "https://sigstore.dev/cosign/sign/v1",
}

// Verifier is safe for concurrent use.
type Verifier struct {
	fetch func() (*root.TrustedRoot, error)

	mu      sync.Mutex
	trusted *root.TrustedRoot
	failure error
	until   time.Time
}

// New trusts the trusted_root.json in a file, or with "" the public Sigstore.
func New(rootFile string) (*Verifier, error) {
	if rootFile == "" {
		return &Verifier{fetch: fetchPublicRoot}, nil
	}
	trusted, err := root.NewTrustedRootFromPath(rootFile)
	if err != nil {
		return nil, fmt.Errorf("%s is not a Sigstore trusted_root.json: %w", rootFile, err)
	}
	return &Verifier{fetch: func() (*root.TrustedRoot, error) { return trusted, nil }}, nil
}

func fetchPublicRoot() (*root.TrustedRoot, error) {
	download := fetcher.NewDefaultFetcher()
	download.SetHTTPClient(&http.Client{Timeout: fetchTimeout})
	return root.FetchTrustedRootWithOptions(tuf.DefaultOptions().WithDisableLocalCache().WithFetcher(download))
}

func (v *Verifier) verifier() (*verify.Verifier, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if time.Now().After(v.until) {
		v.trusted, v.failure = v.fetch()
		if v.until = time.Now().Add(rootLasts); v.failure != nil {
			v.until = time.Now().Add(retryAfter)
		}
	}
	if v.failure != nil {
		return nil, v.failure
	}
	options := []verify.VerifierOption{verify.WithTransparencyLog(1), verify.WithObserverTimestamps(1), verify.WithoutStatementPredicate()}
	if len(v.trusted.CTLogs()) > 0 { // A private Sigstore may have none.
		options = append(options, verify.WithSignedCertificateTimestamps(1))
	}
	return verify.NewVerifier(v.trusted, options...)
}

// claim is one signature, and the digest that it must cover.
type claim struct {
	*bundle.Bundle
	algorithm string
	digest    []byte
}

// Verify is for provenance.Config. One good signature is enough, since others may have added theirs.
func (v *Verifier) Verify(_ context.Context, evidence []provenance.Evidence) (record provenance.Record) {
	invalid := func(err error) provenance.Record {
		return provenance.Record{Status: provenance.Invalid, Reason: "Its signature could not be verified: " + plaintext.Head(err.Error(), maxTextBytes) + "."}
	}
	defer contain.Panic(func(err error) { record = invalid(err) })
	claims, failure := claimsOf(evidence)
	var good []provenance.Record
	for _, c := range claims[:min(len(claims), provenance.MaxSignatures)] {
		verifier, err := v.verifier()
		if err != nil {
			return provenance.Record{Status: provenance.Unchecked, Reason: "Sigstore's trust root could not be fetched. The operator can name a copy with --sigstore-root."}
		}
		// Any identity may sign. It is recorded, and the next version is held to it.
		result, err := verifier.Verify(c, verify.NewPolicy(verify.WithArtifactDigest(c.algorithm, c.digest), verify.WithoutIdentitiesUnsafe()))
		if failure = cmp.Or(failure, err); err == nil && (result.Statement == nil || slices.Contains(predicates, result.Statement.GetPredicateType())) {
			good = append(good, recordOf(*result.Signature.Certificate, result.VerifiedTimestamps[0].Timestamp))
		}
	}
	switch {
	case good != nil:
		// A repository says more than an address, and whoever built it signed first.
		unnamed := map[bool]int{true: 1}
		return slices.MinFunc(good, func(a, b provenance.Record) int {
			return cmp.Or(unnamed[a.Repository == ""]-unnamed[b.Repository == ""], a.SignedAt.Compare(b.SignedAt))
		})
	case failure != nil:
		return invalid(failure)
	case len(evidence) > 0:
		return provenance.Record{Status: provenance.None, Reason: "None of its signatures says who built it. One that was made with a private key names nobody."}
	}
	return provenance.Record{Status: provenance.None, Reason: "Its registry has no attestation or signature for it."}
}

// claimsOf returns those that have a certificate, and why any other could not be read.
func claimsOf(evidence []provenance.Evidence) (claims []claim, failure error) {
	for _, e := range evidence {
		documents, err := bundlesIn(&e)
		failure = cmp.Or(failure, err)
		for _, document := range documents[:min(len(documents), provenance.MaxSignatures)] {
			parsed := &bundle.Bundle{}
			if err := parsed.UnmarshalJSON(document); err != nil {
				failure = cmp.Or(failure, err)
			} else if parsed.GetVerificationMaterial().GetPublicKey() == nil {
				claims = append(claims, claim{parsed, e.Algorithm, e.Digest})
			}
		}
	}
	return claims, failure
}

var errMalformed = errors.New("the registry's answer is not in the format that it should have")

func recordOf(c certificate.Summary, signedAt time.Time) provenance.Record {
	r := provenance.Record{
		Status: provenance.Verified, SignedAt: signedAt.UTC(), Run: c.RunInvocationURI,
		Ref: cmp.Or(c.SourceRepositoryRef, c.GithubWorkflowRef), Commit: cmp.Or(c.SourceRepositoryDigest, c.GithubWorkflowSHA),
		Origin: provenance.Origin{Repository: c.SourceRepositoryURI, RepositoryID: c.SourceRepositoryIdentifier, Issuer: c.Issuer},
	}
	// Certificates from before 2023 have only GitHub's own fields.
	if r.Repository == "" && c.GithubWorkflowRepository != "" && c.Issuer == "https://token.actions.githubusercontent.com" {
		r.Repository = "https://github.com/" + c.GithubWorkflowRepository
	}
	if r.Repository == "" {
		r.Signer = c.SubjectAlternativeName
	} else {
		// The name may be that of a workflow which this one called. But CircleCI's configuration has a new address for each run.
		workflow := c.SubjectAlternativeName
		if strings.HasPrefix(c.BuildConfigURI, r.Repository+"/") {
			workflow = c.BuildConfigURI
		}
		workflow, _, _ = strings.Cut(strings.TrimPrefix(workflow, r.Repository+"/"), "@")
		r.Workflow = strings.TrimPrefix(workflow, "/")
	}
	for _, text := range []*string{&r.Repository, &r.RepositoryID, &r.Workflow, &r.Signer, &r.Issuer, &r.Ref, &r.Commit, &r.Run} {
		*text = plaintext.Head(*text, maxTextBytes)
	}
	return r
}
