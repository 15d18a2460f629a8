// Package sigstoretest is a private Sigstore for tests: a certificate authority and a transparency
// log, whose signatures it writes as the registries serve them.
package sigstoretest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Workflow is the one that signs, and SLSA the predicate of a build's provenance.
const (
	Workflow = ".github/workflows/release.yml"
	SLSA     = "https://slsa.dev/provenance/v1"
)

type object = map[string]any

var b64 = base64.StdEncoding.EncodeToString

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func hash(data []byte) []byte { sum := sha256.Sum256(data); return sum[:] }

func sign(key *ecdsa.PrivateKey, data []byte) []byte {
	return must(ecdsa.SignASN1(rand.Reader, key, hash(data)))
}

func hashed(data []byte) object {
	return object{"algorithm": "sha256", "value": hex.EncodeToString(hash(data))}
}

// Sigstore signs as the workflow of any repository.
type Sigstore struct {
	// RootFile is its trusted_root.json.
	RootFile string

	authority     *x509.Certificate
	caKey, logKey *ecdsa.PrivateKey
	logID         []byte
}

// New makes one.
func New(t testing.TB) *Sigstore {
	s := &Sigstore{RootFile: filepath.Join(t.TempDir(), "trusted_root.json"), caKey: newKey(), logKey: newKey()}
	start := time.Now().Add(-time.Hour)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "A test's"}, NotBefore: start, NotAfter: start.Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	s.authority = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, s.caKey.Public(), s.caKey))))
	public, valid := must(x509.MarshalPKIXPublicKey(s.logKey.Public())), object{"start": start.UTC()}
	s.logID = hash(public)
	err := os.WriteFile(s.RootFile, must(json.Marshal(object{
		"mediaType":              "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
		"certificateAuthorities": []object{{"certChain": object{"certificates": []object{{"rawBytes": s.authority.Raw}}}, "validFor": valid}},
		"tlogs": []object{{
			"baseUrl": "https://log.test", "hashAlgorithm": "SHA2_256", "logId": object{"keyId": s.logID},
			"publicKey": object{"rawBytes": public, "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": valid},
		}},
	})), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// signAs returns a signature with a new key, and that key's certificate in DER and in PEM.
func (s *Sigstore) signAs(repository string, data []byte) (signature, der, armoured []byte) {
	key, workflow := newKey(), repository+"/"+Workflow+"@refs/heads/main"
	template := &x509.Certificate{
		URIs: []*url.URL{must(url.Parse(workflow))}, NotBefore: time.Now().Add(-time.Minute), NotAfter: time.Now().Add(10 * time.Minute),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning},
	}
	// These are Fulcio's numbers for the issuer, the repository, its commit, its ref and the workflow.
	for number, value := range map[int]string{8: "https://issuer.test", 12: repository, 13: hex.EncodeToString(hash(data)[:20]), 14: "refs/heads/main", 18: workflow} {
		template.ExtraExtensions = append(template.ExtraExtensions, pkix.Extension{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57264, 1, number}, Value: must(asn1.MarshalWithParams(value, "utf8"))})
	}
	der = must(x509.CreateCertificate(rand.Reader, template, s.authority, key.Public(), s.caKey))
	return sign(key, data), der, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// log returns an entry, what the log promises about it, and its signature of that.
func (s *Sigstore) log(kind string, spec object) (body []byte, promise object, signature []byte) {
	body = must(json.Marshal(object{"apiVersion": "0.0.1", "kind": kind, "spec": spec}))
	promise = object{"body": body, "integratedTime": time.Now().Unix(), "logID": hex.EncodeToString(s.logID), "logIndex": 0}
	return body, promise, sign(s.logKey, must(json.Marshal(promise)))
}

func (s *Sigstore) attest(repository, predicate, algorithm string, digest []byte) (statement, signature, certificate []byte, entries []object) {
	const kind = "application/vnd.in-toto+json"
	statement = must(json.Marshal(object{
		"_type": "https://in-toto.io/Statement/v1", "predicateType": predicate, "predicate": object{},
		"subject": []object{{"name": "artifact", "digest": object{algorithm: hex.EncodeToString(digest)}}},
	}))
	signature, certificate, armoured := s.signAs(repository, fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(kind), kind, len(statement), statement))
	body, promise, promised := s.log("dsse", object{"envelopeHash": hashed(signature), "payloadHash": hashed(statement), "signatures": []object{{"signature": signature, "verifier": armoured}}})
	// The entry is the only leaf of its tree.
	top := hash(append([]byte{0}, body...))
	note := "log.test - 1\n1\n" + b64(top) + "\n"
	note += "\n— log.test " + b64(append(s.logID[:4:4], sign(s.logKey, []byte(note))...)) + "\n"
	return statement, signature, certificate, []object{{
		"logId": object{"keyId": s.logID}, "kindVersion": object{"kind": "dsse", "version": "0.0.1"}, "integratedTime": promise["integratedTime"], "canonicalizedBody": body,
		"inclusionPromise": object{"signedEntryTimestamp": promised}, "inclusionProof": object{"rootHash": top, "treeSize": 1, "checkpoint": object{"envelope": note}},
	}}
}

// Bundle returns a Sigstore bundle with a statement about a digest.
func (s *Sigstore) Bundle(repository, predicate, algorithm string, digest []byte) json.RawMessage {
	statement, signature, certificate, entries := s.attest(repository, predicate, algorithm, digest)
	return must(json.Marshal(object{
		"mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json", "verificationMaterial": object{"certificate": object{"rawBytes": certificate}, "tlogEntries": entries},
		"dsseEnvelope": object{"payloadType": "application/vnd.in-toto+json", "payload": statement, "signatures": []object{{"sig": signature}}},
	}))
}

// NPM returns a registry's attestations of the tarball with a SHA-512.
func (s *Sigstore) NPM(repository string, digest []byte) []byte {
	return must(json.Marshal(object{"attestations": []object{{"predicateType": SLSA, "bundle": s.Bundle(repository, SLSA, "sha512", digest)}}}))
}

// PyPI returns an index's provenance of the file with a SHA-256.
func (s *Sigstore) PyPI(repository string, digest []byte) []byte {
	statement, signature, certificate, entries := s.attest(repository, "https://docs.pypi.org/attestations/publish/v1", "sha256", digest)
	return must(json.Marshal(object{"version": 1, "attestation_bundles": []object{{"attestations": []object{{
		"version": 1, "envelope": object{"statement": statement, "signature": signature}, "verification_material": object{"certificate": certificate, "transparency_entries": entries},
	}}}}}))
}

// Cosign returns the layer that cosign stores for the image with a SHA-256.
func (s *Sigstore) Cosign(repository string, digest []byte) (payload []byte, annotations map[string]string) {
	payload = must(json.Marshal(object{"critical": object{"type": "cosign container image signature", "image": object{"docker-manifest-digest": fmt.Sprintf("sha256:%x", digest)}}}))
	signature, _, certificate := s.signAs(repository, payload)
	_, promise, promised := s.log("hashedrekord", object{"data": object{"hash": hashed(payload)}, "signature": object{"content": signature, "publicKey": object{"content": certificate}}})
	return payload, map[string]string{
		"dev.cosignproject.cosign/signature": b64(signature), "dev.sigstore.cosign/certificate": string(certificate),
		"dev.sigstore.cosign/bundle": string(must(json.Marshal(object{"SignedEntryTimestamp": promised, "Payload": promise}))),
	}
}
