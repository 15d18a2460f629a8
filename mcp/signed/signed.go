// Package signed makes and checks signatures over tools' definitions.
//
// A signature is a JWT with the algorithm EdDSA and the type "tools+jwt". Its claim "tools" lists
// digests: each is the SHA-256, in unpadded base64url, of one tool's covered fields as RFC 8785
// writes them. It is a released format, which the SDKs read too.
package signed

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"bulkhead/internal/rawjson"
)

const (
	// Header asks Bulkhead to sign the lists of tools that it returns. It may have any value.
	Header = "Bulkhead-Sign-Tools"
	// Meta is the member of a result's _meta that then has the signature.
	Meta = "bulkhead/signature"

	tokenType = "tools+jwt"
)

// These are the fields that a model reads, and that every client library keeps as they came.
var (
	coveredFields      = []string{"name", "title", "description", "inputSchema", "outputSchema", "annotations"}
	coveredAnnotations = []string{"title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"}
)

// covered keeps a name in another case too, since some clients would read it in place of the right one.
func covered(object rawjson.Value, names []string) rawjson.Object {
	return slices.DeleteFunc(rawjson.Parse(object), func(m rawjson.Member) bool {
		return m.Value.Kind() == 'n' || !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, m.Name) })
	})
}

// Digest is that of one tool's definition. A field that is null counts as absent.
func Digest(tool rawjson.Value) string {
	fields := covered(tool, coveredFields)
	for i, field := range fields {
		if field.Name == "annotations" && field.Value.Kind() == '{' {
			fields[i].Value = covered(field.Value, coveredAnnotations).Value()
		}
	}
	canonical := fields.Value()
	if canonical.Canonicalize() != nil { // It repeats a name, so readers may differ on it. Only the same bytes will match.
		canonical = fields.Value()
	}
	sum := sha256.Sum256(canonical)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

type claims struct {
	jwt.RegisteredClaims
	Tools []string `json:"tools"`
}

// Sign vouches for some tools. subject says whose they are, and may be empty.
func Sign(key ed25519.PrivateKey, subject string, tools []rawjson.Value) (string, error) {
	said := claims{jwt.RegisteredClaims{Subject: subject, IssuedAt: jwt.NewNumericDate(time.Now())}, []string{}}
	for _, tool := range tools {
		said.Tools = append(said.Tools, Digest(tool))
	}
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, said)
	token.Header["typ"] = tokenType
	return token.SignedString(key)
}

// PublicKey writes a key's public half as people paste it: its 32 bytes in unpadded base64url, as in a JWK.
func PublicKey(key ed25519.PrivateKey) string {
	return base64.RawURLEncoding.EncodeToString(key[ed25519.SeedSize:])
}

// ParseKey reads what PublicKey wrote.
func ParseKey(text string) (ed25519.PublicKey, error) {
	key, err := base64.RawURLEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || len(key) != ed25519.PublicKeySize {
		return nil, errors.New("is not an Ed25519 public key, which is 43 characters of base64url")
	}
	return key, nil
}

// Tools are the digests that a signature vouches for.
type Tools map[string]bool

// Has reports whether a definition is among them.
func (t Tools) Has(tool rawjson.Value) bool { return t[Digest(tool)] }

// Verify returns what a signature vouches for, if it was made with the key.
func Verify(key ed25519.PublicKey, signature string) (Tools, error) {
	var said claims
	token, err := jwt.ParseWithClaims(strings.TrimSpace(signature), &said, func(*jwt.Token) (any, error) { return key, nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodEdDSA.Alg()}), jwt.WithoutClaimsValidation())
	if errors.Is(err, jwt.ErrTokenSignatureInvalid) {
		return nil, errors.New("was not made with that key")
	}
	if err != nil || token.Header["typ"] != tokenType {
		return nil, errors.New("is not a signature over tools")
	}
	tools := Tools{}
	for _, digest := range said.Tools {
		tools[digest] = true
	}
	return tools, nil
}

// CheckResult refuses a result that lists a tool which the signature in its _meta does not vouch
// for. One that is no list of tools passes.
func CheckResult(key ed25519.PublicKey, result rawjson.Value) error {
	for _, list := range covered(result, []string{"tools"}) {
		signature := rawjson.Text(rawjson.Get(result, "_meta", Meta))
		if signature == "" {
			return errors.New("the list of tools is not signed")
		}
		vouched, err := Verify(key, signature)
		if err != nil {
			return fmt.Errorf("the signature on the list of tools %w", err)
		}
		for _, tool := range rawjson.Elements(list.Value) {
			if !vouched.Has(tool) {
				return fmt.Errorf("the tool %.200q is not as it was accepted and signed", rawjson.Text(rawjson.Get(tool, "name")))
			}
		}
	}
	return nil
}
