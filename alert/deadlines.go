package alert

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const keyNotice = 7 * 24 * time.Hour

// CheckDeadlines raises an alert, once, for each key that soon expires and each secret that is due for rotation.
func (s *Service) CheckDeadlines(ctx context.Context) error {
	now := s.config.Now()
	keys, err := s.config.Tenants.ExpiringKeys(ctx, now, keyNotice)
	for _, key := range keys {
		err = errors.Join(err, s.file(ctx, raised{key.TenantID, Alert{
			Kind: KindKeyExpiring, Subject: key.Name, Path: "/keys", Occasion: key.ID,
			Text: fmt.Sprintf("The key “%s” expires on %s. Give its users a new one.", key.Name, key.At.UTC().Format("2 Jan 2006 at 15:04 UTC")),
		}}))
	}
	for _, secret := range s.config.Vault.Due(now) {
		err = errors.Join(err, s.file(ctx, raised{secret.TenantID, Alert{
			Kind: KindSecretDue, Subject: secret.Name, Path: "/secrets", Occasion: fmt.Sprint(secret.Name, " ", secret.At.Unix()),
			Text: fmt.Sprintf("The secret “%s” was to be rotated by %s.", secret.Name, secret.At.UTC().Format("2 Jan 2006")),
		}}))
	}
	return err
}
