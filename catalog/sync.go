package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/catalog/importer"
	"bulkhead/internal/rawjson"
)

const (
	listPath = "/v0.1/servers"

	maxPageBytes, maxPages = 16 << 20, 10_000
	maxSyncedBytes         = 512 << 20
	pageTimeout            = 2 * time.Minute
)

// registryName is the pattern that server.json's schema gives a name.
var registryName = regexp.MustCompile(`^[a-zA-Z0-9.-]{1,200}/[a-zA-Z0-9._-]{1,200}$`)

func registryBase(address string) string {
	return strings.TrimSuffix(strings.TrimSuffix(address, "/"), listPath)
}

// Synced is the outcome of a sync.
type Synced struct {
	Entries int `json:"entries"`
	// Skipped says why each of the registry's other servers has no entry.
	Skipped []string `json:"skipped"`
}

// Sync replaces the entries of a registry that speaks the MCP registry API with what it
// lists now. If any page fails, nothing changes. The address is the operator's, and
// may be private.
func (c *Catalog) Sync(ctx context.Context, address, token string) (Synced, error) {
	base, done := registryBase(address), Synced{Skipped: []string{}}
	if parsed, err := url.Parse(base); err != nil || parsed.Host == "" || parsed.User != nil || parsed.RawQuery != "" {
		return done, errors.New("give the registry's base URL, with no password and no query, such as https://registry.example.com")
	}
	rows, cursors, size := map[string]entryRow{}, map[string]bool{}, 0
	for cursor := ""; ; {
		page, err := fetchPage(ctx, base, token, cursor)
		if err != nil {
			return done, fmt.Errorf("page %d of %s: %w", len(cursors)+1, base, err)
		}
		for _, listed := range rawjson.Elements(rawjson.Get(page, "servers")) {
			entry, err := syncedEntry(base, listed)
			if err != nil {
				done.Skipped = append(done.Skipped, err.Error())
			} else if entry != nil {
				rows[entry.ID] = entry.row()
			}
		}
		metadata := rawjson.Parse(rawjson.Get(page, "metadata"))
		if cursor = cmp.Or(rawjson.Text(metadata.Get("nextCursor")), rawjson.Text(metadata.Get("next_cursor"))); cursor == "" {
			break
		}
		if size += len(page); cursors[cursor] || len(cursors) >= maxPages || size > maxSyncedBytes {
			return done, fmt.Errorf("%s repeats a page, or lists more than %d pages or %d MiB", base, maxPages, maxSyncedBytes>>20)
		}
		cursors[cursor] = true
	}
	err := c.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Exec("DELETE FROM library_entries WHERE origin = ?", base).Error; err != nil || len(rows) == 0 {
			return err
		}
		// A second registry can't take a name from the first.
		created := tx.Table(entriesTable).Clauses(clause.OnConflict{DoNothing: true}).CreateInBatches(slices.Collect(maps.Values(rows)), 500)
		if done.Entries = int(created.RowsAffected); done.Entries < len(rows) {
			done.Skipped = append(done.Skipped, fmt.Sprintf("%d have a name that another registry's entry has.", len(rows)-done.Entries))
		}
		return created.Error
	})
	return done, err
}

func fetchPage(ctx context.Context, base, token, cursor string) (rawjson.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	query := url.Values{"limit": {"100"}, "version": {"latest"}}
	if cursor != "" {
		query.Set("cursor", cursor)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+listPath+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }() // Everything wanted has been read by then.
	page, err := io.ReadAll(io.LimitReader(response.Body, maxPageBytes))
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("it answered with status %d", response.StatusCode)
	case !json.Valid(page) || rawjson.Get(page, "servers").Kind() != '[':
		return nil, fmt.Errorf("it is not a list of servers in at most %d MiB", maxPageBytes>>20)
	}
	return page, nil
}

// syncedEntry returns nil for a version that is deleted, or not the latest.
func syncedEntry(origin string, listed rawjson.Value) (*Entry, error) {
	official := rawjson.Get(listed, "_meta", "io.modelcontextprotocol.registry/official")
	status := rawjson.Text(rawjson.Get(official, "status"))
	if status == "deleted" || rawjson.Get(official, "isLatest").Kind() == 'f' {
		return nil, nil
	}
	if inner := rawjson.Get(listed, "server"); inner != nil {
		listed = inner
	}
	name := rawjson.Text(rawjson.Get(listed, "name"))
	if !registryName.MatchString(name) {
		return nil, fmt.Errorf("%.100q is not a name that a registry gives", name)
	}
	server, err := importer.ServerJSON(listed)
	if err != nil {
		return nil, err
	}
	if Known(Builtin()).completeFound(&server); status == "deprecated" {
		server.Warnings = append(server.Warnings, "Its publisher has deprecated it.")
	}
	return new(entryOf(strings.Replace(name, "/", "~", 1), origin, server)), nil
}
