// Package seal encrypts and authenticates small values under a key that the operator gives a cluster.
package seal

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"
)

// MinLength is the least that a key's text may have.
const MinLength = 32

// ErrUnreadable is for a value that was changed, or sealed under another key or label.
var ErrUnreadable = errors.New("it was sealed with another key, or has been changed")

// Key is safe for concurrent use. What it seals is a stored format: a nonce, and then
// XChaCha20-Poly1305's output.
type Key struct{ aead cipher.AEAD }

// New derives a key from random text. Space around that, as a file's last newline, is ignored.
func New(text string) (Key, error) {
	if text = strings.TrimSpace(text); len(text) < MinLength {
		return Key{}, fmt.Errorf("it must be at least %d random characters, such as from `openssl rand -hex 32`", MinLength)
	}
	derived, err := hkdf.Key(sha256.New, []byte(text), nil, "bulkhead seal", chacha20poly1305.KeySize)
	if err != nil {
		return Key{}, err
	}
	aead, err := chacha20poly1305.NewX(derived)
	return Key{aead}, err
}

// Seal binds a value to a label, which says where it belongs.
func (k Key) Seal(label string, plain []byte) []byte {
	nonce := make([]byte, k.aead.NonceSize(), k.aead.NonceSize()+len(plain)+k.aead.Overhead())
	_, _ = rand.Read(nonce) // It never fails.
	return k.aead.Seal(nonce, nonce, plain, []byte(label))
}

// Open undoes Seal.
func (k Key) Open(label string, sealed []byte) ([]byte, error) {
	if size := k.aead.NonceSize(); len(sealed) >= size {
		if plain, err := k.aead.Open(nil, sealed[:size], sealed[size:], []byte(label)); err == nil {
			return plain, nil
		}
	}
	return nil, fmt.Errorf("read %s: %w", label, ErrUnreadable)
}
