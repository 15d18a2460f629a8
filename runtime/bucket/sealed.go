package bucket

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"bulkhead/internal/seal"
	"bulkhead/runtime/packed"
)

// maxValueBytes bounds a small object.
const maxValueBytes = 1 << 20

// Value returns a small object's content.
func (b *Bucket) Value(ctx context.Context, key string) (value []byte, err error) {
	err = b.Get(ctx, key, func(r io.Reader) (err error) {
		if value, err = io.ReadAll(io.LimitReader(r, maxValueBytes)); err == nil {
			value, err = b.seal.Open(key, value)
		}
		return err
	})
	return value, err
}

// Agree stores a small object unless there is one, and returns what it holds then.
func (b *Bucket) Agree(ctx context.Context, key string, value []byte) ([]byte, error) {
	if held, err := b.Value(ctx, key); !errors.Is(err, ErrMissing) {
		return held, err
	}
	_, err := b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &b.name, Key: b.full(key), Body: bytes.NewReader(b.seal.Seal(key, value)), IfNoneMatch: new("*")})
	if code := codeOf(err); err != nil && code != "PreconditionFailed" && code != "ConditionalRequestConflict" {
		return nil, explain(ctx, err)
	}
	return b.Value(ctx, key)
}

const identityKey = "key"

// Identity returns the key of all large objects and of sleeping state. The first to ask makes it.
func (b *Bucket) Identity(ctx context.Context) (*age.X25519Identity, error) {
	if known := b.identity.Load(); known != nil {
		return known, nil
	}
	fresh, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	return b.Propose(ctx, fresh)
}

// Propose is Identity with the key that a bucket gets if it has none.
func (b *Bucket) Propose(ctx context.Context, proposed *age.X25519Identity) (*age.X25519Identity, error) {
	text, err := b.Agree(ctx, identityKey, []byte(proposed.String()))
	if errors.Is(err, seal.ErrUnreadable) {
		return nil, errors.New("the bucket was filled with another store key: give that one, or an empty prefix")
	}
	if err != nil {
		return nil, err
	}
	identity, err := age.ParseX25519Identity(string(text))
	b.identity.Store(identity)
	return identity, err
}

// labelled keeps one object from passing for another.
type labelled[T any] struct {
	Key   string `json:"key"`
	About T      `json:"about"`
}

// PutFiles stores some files, and a value that describes them.
func PutFiles[T any](ctx context.Context, b *Bucket, key string, about T, files packed.Files) error {
	identity, err := b.Identity(ctx)
	if err != nil {
		return err
	}
	return b.Put(ctx, key, func(w io.Writer) error { return packed.Write(w, identity, labelled[T]{key, about}, files) })
}

// GetFiles writes them to an empty folder, which may hold some of them after an error.
func GetFiles[T any](ctx context.Context, b *Bucket, key, dir string) (about T, _ error) {
	identity, err := b.Identity(ctx)
	if err != nil {
		return about, err
	}
	err = b.Get(ctx, key, func(r io.Reader) error {
		files, err := packed.Open[labelled[T]](r, identity)
		if err != nil {
			return err
		}
		if files.About.Key != key {
			return fmt.Errorf("the object %s was written as %s", key, files.About.Key)
		}
		about = files.About.About
		return files.Unpack(dir)
	})
	return about, err
}

// Check tries all that a cluster asks of its bucket, and leaves nothing in it.
func (b *Bucket) Check(ctx context.Context) error {
	if _, err := b.Value(ctx, identityKey); err != nil && !errors.Is(err, ErrMissing) {
		return err
	}
	key := "check/" + rand.Text()
	if _, err := b.Agree(ctx, key, nil); err != nil {
		return err
	}
	_, errList := b.List(ctx, key)
	_, again := b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &b.name, Key: b.full(key), Body: bytes.NewReader(nil), IfNoneMatch: new("*")})
	if again == nil {
		return errors.Join(errors.New("the server ignores If-None-Match, so two workers could each write a key of their own"), b.Delete(ctx, key))
	}
	return errors.Join(errList, b.Delete(ctx, key))
}
