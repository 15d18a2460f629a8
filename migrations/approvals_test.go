package migrations_test

import (
	"slices"
	"testing"

	"bulkhead/internal/postgres/pgtest"
	"bulkhead/migrations"
)

func TestEarlierApprovalsGetTheirPeople(t *testing.T) {
	db := pgtest.New(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	before, err := migrations.Applied(t.Context(), db.SQL)
	must(err)
	before.Schema = slices.DeleteFunc(before.Schema, func(v int64) bool { return v >= 85 })
	must(db.Gorm.Exec("DROP SCHEMA public CASCADE; CREATE SCHEMA public").Error)
	must(migrations.ApplyExactly(t.Context(), db.SQL, before))
	must(db.Gorm.Exec(`
		INSERT INTO accounts (id, email, password_hash) VALUES (gen_random_uuid(), 'a@example.com', '');
		INSERT INTO tenants (id, slug, name) VALUES (gen_random_uuid(), 'acme', '');
		INSERT INTO api_keys (id, tenant_id, name, role, prefix, token_hash, account_id, owner)
			SELECT gen_random_uuid(), t.id, 'personal', 'agent', '', 'a'::bytea, a.id, a.email FROM tenants t, accounts a
			UNION ALL SELECT gen_random_uuid(), id, 'shared', 'agent', '', 'b', NULL, '' FROM tenants;
		INSERT INTO approvals SELECT gen_random_uuid(), tenant_id, token_hash, id, name, 's', 'm', 't', '{}', '{}', 'r', 'pending', '', '', now(), now(), NULL, NULL, false FROM api_keys`).Error)
	must(migrations.Apply(t.Context(), db.SQL))
	var got []string
	must(db.Gorm.Raw("SELECT concat_ws(' ', key_name, person, personal_key, person_id = (SELECT id FROM accounts), status) FROM approvals ORDER BY 1").Scan(&got).Error)
	if want := []string{"personal a@example.com t t pending", "shared  f pending"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
