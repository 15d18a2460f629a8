package inventory

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

// The limits of computers' reports.
const (
	MaxSightings          = 500
	maxComputersPerPerson = 20
	maxComputersPerTenant = 10_000
	maxSightingsPerTenant = 100_000
	maxUnhosted           = 500
	maxPlaces             = 50
	maxClearSecrets       = 10_000
	reportLasts           = 90 * 24 * time.Hour
)

// Computers keeps what people's computers report of the servers in their clients.
type Computers struct{ DB *gorm.DB }

func checkReport(computer string, servers []Sighting) error {
	if computer == "" || Tidy(computer) != computer {
		return fault.BadField("name", "Name the computer in one line of up to %d bytes.", maxSightingText)
	}
	if len(servers) > MaxSightings {
		return fault.BadField("servers", "A report may have %d servers.", MaxSightings)
	}
	for i, s := range servers {
		switch field := fmt.Sprint("servers.", i); {
		case slices.ContainsFunc([]string{s.Client, s.Name, s.Package.Name, s.Package.Version}, func(text string) bool { return Tidy(text) != text }):
			return fault.BadField(field, "Each text must be one line of up to %d bytes.", maxSightingText)
		case !slices.Contains([]string{RunsUnsandboxed, RunsInContainer, RunsInClientSandbox, RunsRemotely, RunsInBulkhead}, s.Runs):
			return fault.BadField(field+".runs", "runs must be unsandboxed, container, client-sandbox, remote or bulkhead.")
		case s.Package != Key{} && (s.Package.Name == "" || !slices.Contains(ecosystems, s.Package.Ecosystem)):
			return fault.BadField(field+".package", "A package needs a name, and one of the inventory's ecosystems.")
		case s.ClearSecrets < 0 || s.ClearSecrets > maxClearSecrets:
			return fault.BadField(field+".clear_secrets", "clear_secrets is a count, up to %d.", maxClearSecrets)
		}
	}
	return nil
}

// Report replaces the last report that the key, or its person, made of a computer. An empty one deletes it.
func (c Computers) Report(ctx context.Context, tenantID string, by tenants.Key, computer string, servers []Sighting) error {
	if err := checkReport(computer, servers); err != nil {
		return err
	}
	reporterID, reporter := *cmp.Or(by.AccountID, &by.ID), cmp.Or(by.Owner, "the key “"+by.Name+"”")
	stored, _ := json.Marshal(servers) // Plain data.
	return c.DB.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		// The lock makes the counts hold under concurrent reports.
		err := cmp.Or(tx.Exec("SELECT pg_advisory_xact_lock(hashtext(?))", "computers "+tenantID).Error,
			tx.Exec("DELETE FROM computers WHERE tenant_id = ? AND reporter_id = ? AND name = ?", tenantID, reporterID, computer).Error)
		if err != nil || len(servers) == 0 {
			return err
		}
		var has struct{ Computers, Own, Sightings int }
		err = tx.Raw("SELECT count(*) AS computers, count(*) FILTER (WHERE account_id = ?) AS own, coalesce(sum(size), 0) AS sightings FROM computers WHERE tenant_id = ?", reporterID, tenantID).Scan(&has).Error
		switch {
		case err != nil:
			return err
		case has.Own >= maxComputersPerPerson:
			return fault.New(fault.Conflict, "too_many_computers", "A person may report %d computers. An empty report deletes one.", maxComputersPerPerson)
		case has.Computers >= maxComputersPerTenant || has.Sightings+len(servers) > maxSightingsPerTenant:
			return fault.New(fault.Conflict, "too_many_computers", "A tenant's reports may have %d computers and %d servers. An empty report deletes one.", maxComputersPerTenant, maxSightingsPerTenant)
		}
		return tx.Exec("INSERT INTO computers (tenant_id, reporter_id, name, account_id, reporter, servers, size) VALUES (?, ?, ?, ?, ?, ?, ?)",
			tenantID, reporterID, computer, by.AccountID, reporter, string(stored), len(servers)).Error
	})
}

// DeleteOld deletes the reports that have not been made again for a long time.
func (c Computers) DeleteOld(ctx context.Context) error {
	return c.DB.WithContext(ctx).Exec("DELETE FROM computers WHERE reported_at < ?", time.Now().Add(-reportLasts)).Error
}

// Unhosted is a server that people use outside Bulkhead.
type Unhosted struct {
	// Ecosystem is "" for code that is only on the computers. Name is then the one in their clients.
	Ecosystem string `json:"ecosystem"`
	Name      string `json:"name"`
	// These count computers.
	Computers    int `json:"computers"`
	Unsandboxed  int `json:"unsandboxed"`
	ClearSecrets int `json:"clear_secrets"`
	// Hosted says that some tenant has it in Bulkhead too, and Blocked that a block covers one of its Places.
	Hosted  bool    `json:"hosted"`
	Blocked bool    `json:"blocked"`
	Places  []Place `json:"places" gorm:"serializer:json"`
}

// Place is where one was seen.
type Place struct {
	Tenant     string    `json:"tenant"`
	Reporter   string    `json:"reporter"`
	Computer   string    `json:"computer"`
	Server     Sighting  `json:"server"`
	ReportedAt time.Time `json:"reported_at"`
}

// Unhosted is for the operator: it covers the tenant with a slug, or with "" every tenant. The most used come first.
func (c Computers) Unhosted(ctx context.Context, slug string) ([]Unhosted, error) {
	found := []Unhosted{}
	err := c.DB.WithContext(ctx).Raw(`WITH seen AS (
			SELECT coalesce(s #>> '{package,ecosystem}', '') AS ecosystem, coalesce(s #>> '{package,name}', s ->> 'name') AS name,
				concat(c.tenant_id, c.reporter_id, c.name) AS id, s, t.slug, c.reporter, c.name AS computer, c.reported_at
			FROM computers c JOIN tenants t ON t.id = c.tenant_id, jsonb_array_elements(c.servers) s WHERE ? IN ('', t.slug) AND s ->> 'runs' <> ?
		), numbered AS (SELECT *, row_number() OVER (PARTITION BY ecosystem, name ORDER BY reported_at DESC, id) AS n FROM seen)
		SELECT ecosystem, name, count(DISTINCT id) AS computers, count(DISTINCT id) FILTER (WHERE s ->> 'runs' = ?) AS unsandboxed,
			count(DISTINCT id) FILTER (WHERE s ->> 'clear_secrets' <> '0') AS clear_secrets,
			jsonb_agg(jsonb_build_object('tenant', slug, 'reporter', reporter, 'computer', computer, 'server', s, 'reported_at', reported_at) ORDER BY n) FILTER (WHERE n <= ?) AS places
		FROM numbered GROUP BY ecosystem, name ORDER BY computers DESC, name, ecosystem LIMIT ?`, slug, RunsInBulkhead, RunsUnsandboxed, maxPlaces, maxUnhosted).Scan(&found).Error
	if err != nil {
		return nil, fmt.Errorf("read the computers' reports: %w", err)
	}
	all, err := Read(ctx, c.DB)
	hosted := map[[2]string]bool{}
	for _, p := range all.Packages {
		if p.Direct() {
			hosted[[2]string{p.Ecosystem, plain(p.Ecosystem, p.Name)}] = true
		}
	}
	for i, u := range found {
		found[i].Hosted = hosted[[2]string{u.Ecosystem, plain(u.Ecosystem, u.Name)}]
		blocks := slices.DeleteFunc(slices.Clone(all.Blocks), func(b Block) bool { return !b.Covers(Key{u.Ecosystem, u.Name, b.Version}) })
		found[i].Blocked = slices.ContainsFunc(u.Places, func(p Place) bool { return blocks.Of(p.Server.Package) != nil })
	}
	return found, err
}
