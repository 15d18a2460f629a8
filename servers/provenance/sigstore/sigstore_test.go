package sigstore

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sigstore/sigstore-go/pkg/fulcio/certificate"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/data"

	"bulkhead/internal/inorder"
	"bulkhead/servers/provenance"
	"bulkhead/servers/provenance/sigstoretest"
)

const repository = "https://code.test/acme/app"

func trusting(t testing.TB, s *sigstoretest.Sigstore) *Verifier {
	v, err := New(s.RootFile)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// evidenceOf returns each format's evidence of one content, to be checked against another.
func evidenceOf(s *sigstoretest.Sigstore, signed, locked string) map[string]provenance.Evidence {
	short, long := sha256.Sum256([]byte(signed)), sha512.Sum512([]byte(signed))
	wantShort, wantLong := sha256.Sum256([]byte(locked)), sha512.Sum512([]byte(locked))
	payload, annotations := s.Cosign(repository, short[:])
	return map[string]provenance.Evidence{
		"npm":    {Format: provenance.NPM, Data: s.NPM(repository, long[:]), Algorithm: "sha512", Digest: wantLong[:]},
		"pypi":   {Format: provenance.PyPI, Data: s.PyPI(repository, short[:]), Algorithm: "sha256", Digest: wantShort[:]},
		"bundle": {Format: provenance.Bundle, Data: s.Bundle(repository, sigstoretest.SLSA, "sha256", short[:]), Algorithm: "sha256", Digest: wantShort[:]},
		"cosign": {Format: provenance.Cosign, Data: payload, Annotations: annotations, Algorithm: "sha256", Digest: wantShort[:]},
	}
}

func TestOnlyATrustedSignatureOfTheLockedContentCounts(t *testing.T) {
	own := sigstoretest.New(t)
	v, ofOther, untrusted := trusting(t, own), evidenceOf(own, "b", "a"), evidenceOf(sigstoretest.New(t), "a", "a")
	for name, good := range inorder.Map(evidenceOf(own, "a", "a")) {
		want := provenance.Origin{Repository: repository, Workflow: sigstoretest.Workflow, Issuer: "https://issuer.test"}
		if got := v.Verify(t.Context(), []provenance.Evidence{untrusted[name], good}); got.Status != provenance.Verified || got.Origin != want || got.Ref != "refs/heads/main" {
			t.Errorf("%s: got %+v", name, got)
		}
		cut, padded := good, good
		cut.Data, padded.Data = good.Data[:len(good.Data)/2], append(bytes.Repeat([]byte(" "), provenance.MaxEvidenceBytes), good.Data...)
		for i, bad := range []provenance.Evidence{ofOther[name], untrusted[name], cut, padded} {
			if got := v.Verify(t.Context(), []provenance.Evidence{bad}); got.Status != provenance.Invalid || got.Origin != (provenance.Origin{}) {
				t.Errorf("%s, case %d: got %+v", name, i, got)
			}
		}
	}
	digest, rewritten := sha256.Sum256([]byte("a")), ofOther["cosign"]
	rewritten.Data = evidenceOf(own, "a", "a")["cosign"].Data
	for i, c := range []struct {
		provenance.Evidence
		want provenance.Status
	}{
		{rewritten, provenance.Invalid},
		{provenance.Evidence{Format: provenance.Cosign, Data: rewritten.Data}, provenance.None},
		{provenance.Evidence{Format: provenance.Bundle, Data: own.Bundle(repository, "https://spdx.dev/Document", "sha256", digest[:]), Algorithm: "sha256", Digest: digest[:]}, provenance.None},
	} {
		if got := v.Verify(t.Context(), []provenance.Evidence{c.Evidence}); got.Status != c.want {
			t.Errorf("case %d: got %+v", i, got)
		}
	}
}

// The library ships the provenance that npm has for sigstore@2.0.0, and the public trust root.
func TestARealPackageOfNPMs(t *testing.T) {
	published, err := data.Bundle(t, "sigstore.js@2.0.0-provenance.sigstore.json").MarshalJSON()
	if err != nil {
		t.Fatal(err)
	}
	integrity, _ := base64.StdEncoding.DecodeString("RtTi90xIdzFmQAAKb9+Ki1nx4IR2Z5c+mFn3dN0xuPHgk3gTt3f7ZqKsZ9UFQP40ZAlm7un8LMyjhwgrTIXNPA==")
	v := &Verifier{fetch: func() (*root.TrustedRoot, error) { return data.TrustedRoot(t, "public-good.json"), nil }}
	list := fmt.Appendf(nil, `{"attestations": [{"predicateType": "a receipt"}, {"predicateType": %q, "bundle": %s}]}`, sigstoretest.SLSA, published)
	got := v.Verify(t.Context(), []provenance.Evidence{{Format: provenance.NPM, Data: list, Algorithm: "sha512", Digest: integrity}})
	if got.String() != ".github/workflows/release.yml in https://github.com/sigstore/sigstore-js" || got.SignedAt.Year() != 2023 || got.RepositoryID == "" || len(got.Commit) != 40 {
		t.Errorf("got %+v", got)
	}
}

func TestTheRootIsFetchedOnlyWhenItIsNeeded(t *testing.T) {
	own, fetches := sigstoretest.New(t), 0
	evidence, reachable := []provenance.Evidence{evidenceOf(own, "a", "a")["npm"]}, trusting(t, own).fetch
	synctest.Test(t, func(t *testing.T) {
		v := &Verifier{fetch: func() (*root.TrustedRoot, error) {
			if fetches++; fetches == 1 {
				return nil, errors.New("no network")
			}
			return reachable()
		}}
		got := fmt.Sprint(v.Verify(t.Context(), nil).Status, fetches)
		for _, wait := range []time.Duration{0, 0, 2 * retryAfter, time.Hour, rootLasts} {
			time.Sleep(wait)
			got += fmt.Sprint(" ", v.Verify(t.Context(), evidence).Status, fetches)
		}
		if want := "none0 unchecked1 unchecked1 verified2 verified2 verified3"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestAnOriginHasNothingOfOneRun(t *testing.T) {
	for config, want := range inorder.Map(map[string]string{
		repository + "//ci.yml@refs/tags/v1": "ci.yml", "https://ci.test/runs/17/config": "https://ci.test/pipeline", "": "https://ci.test/pipeline",
	}) {
		signer := certificate.Summary{SubjectAlternativeName: "https://ci.test/pipeline", Extensions: certificate.Extensions{SourceRepositoryURI: repository, BuildConfigURI: config}}
		if got := recordOf(signer, time.Time{}).Workflow; got != want {
			t.Errorf("%q gave the workflow %q", config, got)
		}
	}
}

func TestWhatCountsAsADeparture(t *testing.T) {
	from := func(repository, id, workflow string) *provenance.Record {
		return &provenance.Record{Status: provenance.Verified, Origin: provenance.Origin{Repository: repository, RepositoryID: id, Workflow: workflow}, Commit: id + workflow}
	}
	for _, c := range []struct {
		was, now *provenance.Record
		want     string
	}{
		{nil, from("a", "1", "w"), ""}, {&provenance.Record{Status: provenance.None}, nil, ""}, {from("a", "", "w"), from("a", "1", "w"), ""},
		{from("a", "1", "w"), nil, "no verified"}, {from("a", "1", "w"), &provenance.Record{Status: provenance.Unchecked}, "no verified"},
		{from("a", "1", "w"), from("b", "1", "w"), "from w in b"}, {from("a", "1", "w"), from("a", "1", "x"), "from x in a"}, {from("a", "1", "w"), from("a", "2", "w"), "another repository"},
	} {
		if got := c.was.Departure(c.now); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v to %+v: got %q", c.was, c.now, got)
		}
	}
}

// FuzzFormats checks that reading evidence never panics, which Verify would hide.
func FuzzFormats(f *testing.F) {
	for _, e := range inorder.Map(evidenceOf(sigstoretest.New(f), "a", "a")) {
		f.Add(int(e.Format), e.Data, e.Annotations["dev.sigstore.cosign/certificate"], e.Annotations["dev.sigstore.cosign/bundle"])
	}
	digest := sha256.Sum256([]byte("a"))
	f.Fuzz(func(t *testing.T, format int, data []byte, certificate, logged string) {
		annotations := map[string]string{"dev.sigstore.cosign/certificate": certificate, "dev.sigstore.cosign/bundle": logged}
		if claims, _ := claimsOf([]provenance.Evidence{{Format: provenance.Format(format), Data: data, Annotations: annotations, Algorithm: "sha256", Digest: digest[:]}}); len(claims) > provenance.MaxSignatures {
			t.Errorf("%d claims", len(claims))
		}
	})
}
