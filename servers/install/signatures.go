package install

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"bulkhead/servers/provenance"
)

const (
	cosignLayer  = "application/vnd.dev.cosign.simplesigning.v1+json"
	bundlePrefix = "application/vnd.dev.sigstore.bundle"
)

// ImageEvidence asks an image's registry for the signatures of its locked manifest, and of the
// index that lists that, which is what most publishers sign. The request has no Lock.
func (in *Installer) ImageEvidence(ctx context.Context, job Job, request ImageRequest, locked string) ([]provenance.Evidence, error) {
	job.Step = func(string, ...any) {} // The log has named the image already.
	p, err := in.newPuller(ctx, job, request)
	if err != nil {
		return nil, err
	}
	defer p.close()
	s := signatures{repository: p.ref.Context(), options: p.options}
	digests, err := s.signable(p.ref, locked)
	for i := 0; i < len(digests) && err == nil; i++ {
		err = s.collect(digests[i])
	}
	if err != nil {
		return nil, p.explain(err)
	}
	return s.found, nil
}

type signatures struct {
	repository name.Repository
	options    []remote.Option
	found      []provenance.Evidence
}

func unlessMissing(err error) error {
	if refused, ok := errors.AsType[*transport.Error](err); ok && refused.StatusCode == http.StatusNotFound {
		return nil
	}
	return err
}

// signable leaves the index out if the tag has moved on to one that lacks the locked manifest.
func (s *signatures) signable(ref name.Reference, locked string) ([]v1.Hash, error) {
	own, err := v1.NewHash(locked)
	if err != nil {
		return nil, err
	}
	named, err := remote.Get(ref, s.options...)
	if err != nil {
		return []v1.Hash{own}, unlessMissing(err)
	}
	index, err := v1.ParseIndexManifest(bytes.NewReader(named.Manifest))
	if err == nil && named.MediaType.IsIndex() && slices.ContainsFunc(index.Manifests, func(d v1.Descriptor) bool { return d.Digest == own }) {
		return []v1.Hash{named.Digest, own}, nil
	}
	return []v1.Hash{own}, nil
}

// collect looks under cosign's tag, and then among the referrers, where it puts them since version 3.
func (s *signatures) collect(signed v1.Hash) error {
	if err := s.readManifest(s.repository.Tag(signed.Algorithm+"-"+signed.Hex+".sig"), signed); err != nil {
		return err
	}
	referrers, err := remote.Referrers(s.repository.Digest(signed.String()), s.options...)
	if err != nil {
		return err
	}
	index, err := referrers.IndexManifest()
	if err != nil {
		return err
	}
	// Some registries list a referrer under the type of its empty configuration.
	listed := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool {
		return !strings.Contains(d.ArtifactType, "sigstore") && !strings.Contains(d.ArtifactType, "cosign") && d.ArtifactType != "" && d.ArtifactType != "application/vnd.oci.empty.v1+json"
	})
	for _, referrer := range listed[:min(len(listed), provenance.MaxSignatures)] {
		if err := s.readManifest(s.repository.Digest(referrer.Digest.String()), signed); err != nil {
			return err
		}
	}
	return nil
}

func (s *signatures) readManifest(ref name.Reference, signed v1.Hash) error {
	stored, err := remote.Get(ref, s.options...)
	if err != nil {
		return unlessMissing(err)
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(stored.Manifest))
	if err != nil {
		return err
	}
	for _, layer := range manifest.Layers {
		e := provenance.Evidence{Format: provenance.Bundle, Annotations: layer.Annotations, Algorithm: signed.Algorithm}
		if e.Digest, _ = hex.DecodeString(signed.Hex); layer.MediaType == cosignLayer { // A v1.Hash is hexadecimal.
			e.Format = provenance.Cosign
		} else if !strings.HasPrefix(string(layer.MediaType), bundlePrefix) {
			continue
		}
		if len(s.found) == provenance.MaxSignatures {
			break
		}
		if e.Data, err = s.readBlob(layer.Digest); err != nil {
			return err
		}
		s.found = append(s.found, e)
	}
	return nil
}

// readBlob reads enough for the verifier to say that it is too large.
func (s *signatures) readBlob(digest v1.Hash) ([]byte, error) {
	layer, err := remote.Layer(s.repository.Digest(digest.String()), s.options...)
	if err != nil {
		return nil, err
	}
	content, err := layer.Compressed()
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }() // It is only read.
	return io.ReadAll(io.LimitReader(content, provenance.MaxEvidenceBytes+1))
}
