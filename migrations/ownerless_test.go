package migrations_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"bulkhead/internal/postgres/pgtest"
	"bulkhead/migrations"
)

func TestTheOperatorOwnsExactlyTheTenantsWithNoOwner(t *testing.T) {
	db := pgtest.New(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	before, err := migrations.Applied(t.Context(), db.SQL)
	must(err)
	before.Schema = slices.DeleteFunc(before.Schema, func(v int64) bool { return v >= 61 })
	must(db.Gorm.Exec("DROP SCHEMA public CASCADE; CREATE SCHEMA public").Error)
	must(migrations.ApplyExactly(t.Context(), db.SQL, before))
	must(db.Gorm.Exec(`
		INSERT INTO accounts (id, email, password_hash, operator) SELECT gen_random_uuid(), n, '', n = 2 FROM generate_series(0, 2) n;
		INSERT INTO tenants (id, slug, name) SELECT gen_random_uuid(), n, '' FROM generate_series(0, 2) n;
		INSERT INTO memberships (tenant_id, account_id, role) SELECT t.id, a.id, CASE slug WHEN '0' THEN 'owner' ELSE 'admin' END
			FROM tenants t, accounts a WHERE email = '0' AND slug < '2'`).Error)
	must(migrations.Apply(t.Context(), db.SQL))

	const pair = "SELECT t.id AS tenant_id, a.id AS account_id FROM tenants t, accounts a WHERE slug = ? AND email = ?"
	set := func(role string) string {
		return "INSERT INTO memberships (tenant_id, account_id, role) SELECT *, '" + role + "' FROM (" + pair + ") p " +
			"ON CONFLICT (tenant_id, account_id) DO UPDATE SET role = excluded.role"
	}
	changes := []string{set("owner"), set("admin"), "DELETE FROM memberships WHERE (tenant_id, account_id) IN (" + pair + ")"}
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The order must repeat.
	for step := range 200 {
		var want, marked, operated []string
		must(db.Gorm.Raw("SELECT id FROM tenants EXCEPT SELECT tenant_id FROM memberships WHERE role = 'owner' ORDER BY 1").Scan(&want).Error)
		must(db.Gorm.Raw("SELECT id FROM tenants WHERE NOT owned ORDER BY 1").Scan(&marked).Error)
		must(db.Gorm.Raw("SELECT tenant_id FROM team_roles WHERE source = 'operator' ORDER BY 1").Scan(&operated).Error)
		if !slices.Equal(marked, want) || !slices.Equal(operated, want) {
			t.Fatalf("after %d changes, %v have no owner, but %v are marked so and the operator owns %v", step, want, marked, operated)
		}
		must(db.Gorm.Exec(changes[random.IntN(len(changes))], string("012"[random.IntN(3)]), string("01"[random.IntN(2)])).Error)
	}
}
