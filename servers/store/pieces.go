package store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"gorm.io/gorm"

	"bulkhead/internal/gcpace"
	"bulkhead/internal/jsondoc"
	"bulkhead/servers/spec"
)

// The encoder, the driver and PostgreSQL each copy a value whole, some of them twice. So a recipe with
// more than pieceBytes of files is stored with each file empty, and the files follow in rows of that size.
const pieceBytes = 256 << 10

// storedRecipe is SourceRow.Source. It is a stored format.
type storedRecipe struct {
	spec.Recipe
	// Apart has the length of each file that is in the pieces, in the order of Recipe.WithContents.
	Apart []int `json:"apart,omitempty"`
}

// createSource inserts a row, with r as its Source.
func createSource(tx *gorm.DB, row *SourceRow, r spec.Recipe) error {
	var contents []string
	var stored storedRecipe
	stored.Recipe = r.WithContents(func(content string) string {
		contents, stored.Apart, row.ApartBytes = append(contents, content), append(stored.Apart, len(content)), row.ApartBytes+len(content)
		return ""
	})
	if row.ApartBytes <= pieceBytes {
		contents, stored, row.ApartBytes = nil, storedRecipe{Recipe: r}, 0
	} else {
		gcpace.Shed() // The request that the files were decoded from.
	}
	row.Source = jsondoc.Encode(stored)
	if err := tx.Create(row).Error; err != nil {
		return err
	}
	piece, left := make([]byte, min(row.ApartBytes, pieceBytes)), row.ApartBytes
	for number := 0; left > 0; number++ {
		piece = piece[:min(left, pieceBytes)]
		for filled := 0; filled < len(piece); {
			n := copy(piece[filled:], contents[0])
			if filled, contents[0] = filled+n, contents[0][n:]; contents[0] == "" {
				contents = contents[1:]
			}
		}
		if err := tx.Exec(`INSERT INTO server_source_pieces VALUES (?, ?, ?, ?)`, row.TenantID, row.ID, number, piece).Error; err != nil {
			return err
		}
		left -= len(piece)
	}
	return nil
}

// CopySource inserts a row that was read and then changed as a new one, with the same files.
func CopySource(tx *gorm.DB, row SourceRow) (int64, error) {
	from := row.ID
	row.ID = 0
	if err := tx.Create(&row).Error; err != nil {
		return 0, err
	}
	return row.ID, tx.Exec(`INSERT INTO server_source_pieces SELECT tenant_id, ?, number, content FROM server_source_pieces
		WHERE tenant_id = ? AND source_id = ?`, row.ID, row.TenantID, from).Error
}

// LoadRecipe reads a source with its files.
func (s *Store) LoadRecipe(ctx context.Context, tenantID string, sourceID int64) (spec.Recipe, error) {
	var stored storedRecipe
	var size int
	err := s.Pool.QueryRow(ctx, `SELECT source, apart_bytes FROM server_sources WHERE tenant_id = $1 AND id = $2`, tenantID, sourceID).Scan(&stored, &size)
	if err == nil && size > 0 {
		all := pieces{new(strings.Builder)}
		all.Grow(size)
		rows, _ := s.Pool.Query(ctx, `SELECT content FROM server_source_pieces WHERE tenant_id = $1 AND source_id = $2 ORDER BY number`, tenantID, sourceID)
		if _, err = pgx.ForEachRow(rows, []any{all}, func() error { return nil }); err == nil {
			stored.Recipe, err = stored.fill(all.String())
		}
	}
	if err != nil {
		return spec.Recipe{}, fmt.Errorf("read source: %w", err)
	}
	return stored.Recipe, nil
}

// fill gives each file its part of all.
func (r storedRecipe) fill(all string) (spec.Recipe, error) {
	lengths, fits := r.Apart, true
	filled := r.WithContents(func(string) (content string) {
		if fits = fits && len(lengths) > 0 && lengths[0] >= 0 && lengths[0] <= len(all); fits {
			content, all, lengths = all[:lengths[0]], all[lengths[0]:], lengths[1:]
		}
		return content
	})
	if !fits || all != "" || len(lengths) > 0 {
		return spec.Recipe{}, errors.New("its files are not all there")
	}
	return filled, nil
}

// ScanBytes decodes it straight from the database's buffer.
func (r *storedRecipe) ScanBytes(stored []byte) error { return jsondoc.Decode(stored, r) }

// pieces joins the rows that are scanned into it.
type pieces struct{ *strings.Builder }

func (p pieces) ScanBytes(piece []byte) error {
	_, err := p.Write(piece)
	return err
}
