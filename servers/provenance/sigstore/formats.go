package sigstore

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"bulkhead/servers/provenance"
)

type object = map[string]any

// bundlesIn rewrites evidence as Sigstore bundles. For cosign's own format, it moves e's digest to the payload that was signed.
func bundlesIn(e *provenance.Evidence) ([]json.RawMessage, error) {
	switch {
	case len(e.Data) > provenance.MaxEvidenceBytes:
		return nil, fmt.Errorf("it is larger than %d MiB", provenance.MaxEvidenceBytes>>20)
	case e.Format == provenance.NPM:
		return npmBundles(e.Data)
	case e.Format == provenance.PyPI:
		return pypiBundles(e.Data)
	case e.Format == provenance.Cosign:
		return cosignBundles(e)
	}
	return []json.RawMessage{e.Data}, nil
}

func npmBundles(data []byte) (bundles []json.RawMessage, _ error) {
	var list struct {
		Attestations []struct {
			PredicateType string
			Bundle        json.RawMessage
		}
	}
	if json.Unmarshal(data, &list) != nil {
		return nil, errMalformed
	}
	for _, attestation := range list.Attestations {
		if slices.Contains(predicates, attestation.PredicateType) { // The other is the registry's receipt.
			bundles = append(bundles, attestation.Bundle)
		}
	}
	return bundles, nil
}

func pypiBundles(data []byte) (bundles []json.RawMessage, _ error) {
	var document struct {
		Version int
		Bundles []struct {
			Attestations []struct {
				Envelope struct{ Statement, Signature string }
				Material struct {
					Certificate string
					Entries     json.RawMessage `json:"transparency_entries"`
				} `json:"verification_material"`
			}
		} `json:"attestation_bundles"`
	}
	if json.Unmarshal(data, &document) != nil || document.Version != 1 {
		return nil, errMalformed
	}
	for _, publisher := range document.Bundles {
		for _, a := range publisher.Attestations[:min(len(publisher.Attestations), provenance.MaxSignatures-len(bundles))] {
			bundles = append(bundles, encode(object{
				"mediaType":            "application/vnd.dev.sigstore.bundle.v0.3+json",
				"verificationMaterial": object{"certificate": object{"rawBytes": a.Material.Certificate}, "tlogEntries": a.Material.Entries},
				"dsseEnvelope":         object{"payloadType": "application/vnd.in-toto+json", "payload": a.Envelope.Statement, "signatures": []object{{"sig": a.Envelope.Signature}}},
			}))
		}
	}
	return bundles, nil
}

func cosignBundles(e *provenance.Evidence) ([]json.RawMessage, error) {
	certificate, _ := pem.Decode([]byte(e.Annotations["dev.sigstore.cosign/certificate"]))
	if certificate == nil {
		return nil, nil // It was signed with a private key.
	}
	var payload struct {
		Critical struct {
			Image struct {
				Digest string `json:"docker-manifest-digest"`
			}
		}
	}
	if json.Unmarshal(e.Data, &payload) != nil || payload.Critical.Image.Digest != fmt.Sprintf("%s:%x", e.Algorithm, e.Digest) {
		return nil, errors.New("it is the signature of another image")
	}
	var logged struct {
		SignedEntryTimestamp string
		Payload              struct {
			Body, LogID              string
			IntegratedTime, LogIndex int64
		}
	}
	if json.Unmarshal([]byte(e.Annotations["dev.sigstore.cosign/bundle"]), &logged) != nil {
		return nil, errors.New("it has no entry of a transparency log")
	}
	logID, _ := hex.DecodeString(logged.Payload.LogID) // No log has a broken one.
	digest := sha256.Sum256(e.Data)
	e.Algorithm, e.Digest = "sha256", digest[:]
	return []json.RawMessage{encode(object{
		"mediaType": "application/vnd.dev.sigstore.bundle+json;version=0.1",
		"verificationMaterial": object{
			"x509CertificateChain": object{"certificates": []object{{"rawBytes": certificate.Bytes}}},
			"tlogEntries": []object{{
				"logIndex": logged.Payload.LogIndex, "logId": object{"keyId": logID}, "kindVersion": object{"kind": "hashedrekord", "version": "0.0.1"},
				"integratedTime": logged.Payload.IntegratedTime, "canonicalizedBody": logged.Payload.Body,
				"inclusionPromise": object{"signedEntryTimestamp": logged.SignedEntryTimestamp},
			}},
		},
		"messageSignature": object{
			"messageDigest": object{"algorithm": "SHA2_256", "digest": base64.StdEncoding.EncodeToString(digest[:])},
			"signature":     e.Annotations["dev.cosignproject.cosign/signature"],
		},
	})}, nil
}

func encode(document object) json.RawMessage {
	data, _ := json.Marshal(document) // Plain data.
	return data
}
