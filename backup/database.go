package backup

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Rows are copied as text, which every release of PostgreSQL reads. So a backup needs
// no pg_dump of the server's version, and can move to a newer one.

const portableSettings = `SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3;
	SET LOCAL client_encoding = UTF8; SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0`

// ours selects from pg_class the tables of the schema in use, but for an extension's.
const ours = `relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema()) AND relkind = 'r'
	AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = pg_class.oid AND deptype = 'e')`

type table struct {
	Name    string
	Columns []string
}

func (t table) String() string {
	columns := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		columns[i] = pgx.Identifier{column}.Sanitize()
	}
	return pgx.Identifier{t.Name}.Sanitize() + " (" + strings.Join(columns, ", ") + ")"
}

func tables(ctx context.Context, tx pgx.Tx) ([]table, error) {
	rows, _ := tx.Query(ctx, `SELECT relname::text, ARRAY(SELECT attname::text FROM pg_attribute
		WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum)
		FROM pg_class WHERE `+ours+` ORDER BY 1`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[table])
}

func dump(ctx context.Context, tx pgx.Tx, all []table, w writer, done *Summary) error {
	for _, t := range all {
		if err := w.put(record{Kind: kindTable, Name: t.Name, Columns: t.Columns}); err != nil {
			return err
		}
		rows := bufio.NewWriterSize(w, 1<<20)
		copied, err := tx.Conn().PgConn().CopyTo(ctx, rows, "COPY "+t.String()+" TO STDOUT")
		if err := errors.Join(err, rows.Flush()); err != nil {
			return fmt.Errorf("copy the table %s: %w", t.Name, err)
		}
		done.Tables, done.Rows = done.Tables+1, done.Rows+copied.RowsAffected()
	}
	rows, _ := tx.Query(ctx, `SELECT sequencename::text, last_value FROM pg_sequences WHERE schemaname = current_schema() AND last_value IS NOT NULL`)
	r := record{Kind: kindSequence}
	_, err := pgx.ForEachRow(rows, []any{&r.Name, &r.Value}, func() error { return w.put(r) })
	return err
}

// makeRoom empties the tables of what migrations put there, and lifts the foreign keys
// and triggers, which needs no superuser. It returns the SQL that puts those back, and
// so checks every row.
func makeRoom(ctx context.Context, tx pgx.Tx) (putBack string, err error) {
	var lift string
	err = tx.QueryRow(ctx, `WITH tables AS (SELECT oid::regclass AS name FROM pg_class WHERE `+ours+`), steps (step, lift, put_back) AS (
			SELECT 1, format('ALTER TABLE %s DROP CONSTRAINT %I;', name, conname), format('ALTER TABLE %s ADD CONSTRAINT %I %s;', name, conname, pg_get_constraintdef(oid))
			FROM tables JOIN pg_constraint ON conrelid = name AND contype = 'f' AND conparentid = 0
		UNION ALL
			SELECT 2, format('ALTER TABLE %s DISABLE TRIGGER USER; TRUNCATE %1$s;', name), format('ALTER TABLE %s ENABLE TRIGGER USER;', name) FROM tables)
		SELECT string_agg(lift, ' ' ORDER BY step), string_agg(put_back, ' ' ORDER BY step) FROM steps`).Scan(&lift, &putBack)
	if err == nil {
		_, err = tx.Exec(ctx, portableSettings+"; "+lift)
	}
	return putBack, err
}

func load(ctx context.Context, tx pgx.Tx, r *reader, done *Summary) error {
	t := table{r.Name, r.Columns}
	rows, pipe := io.Pipe()
	read := make(chan error, 1)
	go func() {
		err := r.copyData(func(int64) io.Writer { return pipe })
		_ = pipe.CloseWithError(err)
		read <- err
	}()
	copied, err := tx.Conn().PgConn().CopyFrom(ctx, rows, "COPY "+t.String()+" FROM STDIN")
	_ = rows.Close()
	if failed := <-read; failed != nil && !errors.Is(failed, io.ErrClosedPipe) {
		return failed
	}
	if err != nil {
		return fmt.Errorf("fill the table %s: %w", t.Name, err)
	}
	done.Tables, done.Rows = done.Tables+1, done.Rows+copied.RowsAffected()
	return nil
}
