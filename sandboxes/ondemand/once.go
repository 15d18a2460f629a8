package ondemand

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"bulkhead/internal/fault"
)

const maxIdempotencyKey = 256

// Receipt ties what was made to the request that made it. It is empty for a request
// with no idempotency key.
type Receipt struct {
	RequestKey  string `json:"-"`
	RequestHash string `json:"-"`
}

func (r Receipt) receipt() Receipt { return r }

func digest(parts ...any) string {
	encoded, _ := json.Marshal(parts) // Plain data.
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:])
}

// once returns the rows that an earlier request with the key made, or else those
// that create stores with the receipt.
func once[T interface{ receipt() Receipt }](ctx context.Context, s *Service, by Caller, key string, request any, create func(Receipt) ([]T, error)) ([]T, error) {
	if key == "" {
		return create(Receipt{})
	}
	if len(key) > maxIdempotencyKey {
		return nil, fault.BadField("Idempotency-Key", "An idempotency key may be at most %d bytes.", maxIdempotencyKey)
	}
	receipt := Receipt{digest(by.TenantID, by.KeyID, fmt.Sprintf("%T", *new(T)), key), digest(request)}
	release, err := s.awaitOthers(ctx, receipt.RequestKey)
	if err != nil {
		return nil, err
	}
	defer release()
	var made []T
	switch err := s.of(ctx, by.TenantID).Where("request_key = ?", receipt.RequestKey).Order("created_at, id").Find(&made).Error; {
	case err != nil:
		return nil, err
	case len(made) == 0:
		return create(receipt)
	case made[0].receipt() != receipt:
		return nil, fault.New(fault.Conflict, "idempotency_key_reused", "This idempotency key was used for a different request. Give each its own.")
	}
	return made, nil
}

// awaitOthers lets one request with a key run at a time.
func (s *Service) awaitOthers(ctx context.Context, key string) (release func(), err error) {
	for mine := make(chan struct{}); ; {
		s.mu.Lock()
		other, taken := s.requests[key]
		if !taken {
			s.requests[key] = mine
		}
		s.mu.Unlock()
		if !taken {
			return func() {
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.requests, key)
				close(mine)
			}, nil
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
