package tenants

import (
	"testing"

	"bulkhead/internal/postgres/pgtest"
)

// A table that a later migration adds must go with its tenant too.
func TestEveryTenantsRowGoesWithIt(t *testing.T) {
	var owned, lasting []string
	db := pgtest.New(t).Gorm
	must(t, db.Raw(`SELECT table_name FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
		WHERE table_schema = 'public' AND table_type = 'BASE TABLE' AND column_name IN ('tenant_id', 'server_id', 'key_id')`).Scan(&owned).Error)
	must(t, db.Raw(`WITH RECURSIVE going (id) AS (
			SELECT 'tenants'::regclass::oid
			UNION SELECT conrelid FROM pg_constraint JOIN going ON confrelid = id WHERE confdeltype = 'c')
		SELECT relname FROM pg_class WHERE relname IN ? AND oid NOT IN (SELECT id FROM going)`, owned).Scan(&lasting).Error)
	if len(owned) < 15 || len(lasting) > 0 {
		t.Errorf("of %d tables, these outlast their tenant: %q", len(owned), lasting)
	}
}
