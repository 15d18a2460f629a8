package tenants

import (
	"context"
	"fmt"
)

// Playground is the name of each person's key for the dashboard's Playground.
const Playground = "Playground"

const madeForPlayground = "the Playground"

// PlaygroundToken returns a token with which a person's browser calls one server as them. All such tokens are
// of one personal key, which nobody is shown, so a server that keeps data by key keeps it from tab to tab.
// The caller must not ask twice at once for one person.
func (i *Issuer) PlaygroundToken(ctx context.Context, tenantID string, person Account, server string) (string, error) {
	var id string
	err := unrevokedKeys(i.store.db.WithContext(ctx)).Select("id").Order("id").Limit(1).
		Where("tenant_id = ? AND account_id = ? AND created_with = ? AND coalesce(expires_at > ?, true)", tenantID, person.ID, madeForPlayground, i.now()).Scan(&id).Error
	if err != nil {
		return "", fmt.Errorf("look for a person's Playground key: %w", err)
	}
	if id == "" {
		made, _, err := i.store.CreateKey(ctx, tenantID, KeySpec{Name: Playground, Person: &person, CreatedWith: madeForPlayground})
		if err != nil {
			return "", err
		}
		id = made.ID
	}
	key, err := i.store.findByID(ctx, id)
	if err != nil {
		return "", err
	}
	grant, err := i.store.use(key, key.state.Load().Generation)
	if err != nil {
		return "", err
	}
	_, token, err := i.Exchange(ctx, grant, TokenSpec{Scope: Scope{Servers: []string{server}}, Lifetime: MaxTokenLifetime})
	return token, err
}
