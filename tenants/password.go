package tenants

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/crypto/argon2"
	"golang.org/x/text/unicode/norm"

	"bulkhead/internal/fault"
)

// The length of a password, in characters.
const (
	MinPasswordLength = 8
	MaxPasswordLength = 1024
)

const (
	// Each hash takes 64 MiB, so this is what a flood of sign-ins can cost.
	maxConcurrentHashes = 2
	maxHashWait         = 10 * time.Second
	hashBytes           = 32
	hashFormat          = "$argon2id$v=19$m=%d,t=%d,p=%d"
)

// passwordHash is an argon2id hash with the costs that it was made with.
type passwordHash struct {
	memoryKiB, passes uint32
	lanes             uint8
	salt, sum         []byte
}

// blankHash has a fresh salt and RFC 9106's costs for hosts short of memory.
// No password matches it.
func blankHash() passwordHash {
	h := passwordHash{memoryKiB: 64 << 10, passes: 3, lanes: 4, salt: make([]byte, 16), sum: make([]byte, hashBytes)}
	_, _ = rand.Read(h.salt) // It never fails.
	return h
}

// String is the PHC form, which other argon2 tools read.
func (h passwordHash) String() string {
	encode := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf(hashFormat+"$%s$%s", h.memoryKiB, h.passes, h.lanes, encode(h.salt), encode(h.sum))
}

func parseHash(text string) (passwordHash, error) {
	var h passwordHash
	var rest string
	_, scanErr := fmt.Sscanf(text, hashFormat+"$%s", &h.memoryKiB, &h.passes, &h.lanes, &rest)
	salt, sum, _ := strings.Cut(rest, "$")
	var saltErr, sumErr error
	h.salt, saltErr = base64.RawStdEncoding.DecodeString(salt)
	h.sum, sumErr = base64.RawStdEncoding.DecodeString(sum)
	if errors.Join(scanErr, saltErr, sumErr) != nil || h.String() != text ||
		len(h.sum) != hashBytes || h.passes == 0 || h.lanes == 0 || h.memoryKiB > 1<<20 {
		return passwordHash{}, errors.New("the stored password hash is damaged")
	}
	return h, nil
}

// hasher bounds how many hashes are computed at once.
type hasher chan struct{}

func (slots hasher) sum(ctx context.Context, password string, h passwordHash) ([]byte, error) {
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(maxHashWait):
		busy := fault.New(fault.Unavailable, "sign_in_busy", "Too many people are signing in right now. Try again in a moment.")
		busy.RetryAfter = maxHashWait
		return nil, busy
	}
	// Keyboards differ in how they spell an accented letter.
	return argon2.IDKey([]byte(norm.NFKC.String(password)), h.salt, h.passes, h.memoryKiB, h.lanes, hashBytes), nil
}

func (slots hasher) hash(ctx context.Context, password string) (string, error) {
	h := blankHash()
	var err error
	h.sum, err = slots.sum(ctx, password, h)
	return h.String(), err
}

func (slots hasher) matches(ctx context.Context, password string, h passwordHash) (bool, error) {
	sum, err := slots.sum(ctx, password, h)
	return err == nil && subtle.ConstantTimeCompare(sum, h.sum) == 1, err
}

func checkPassword(password string) error {
	if length := utf8.RuneCountInString(password); length < MinPasswordLength || length > MaxPasswordLength {
		return fault.BadField("password", "A password needs between %d and %d characters.", MinPasswordLength, MaxPasswordLength)
	}
	return nil
}
