package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/catalog/scan"
	"bulkhead/internal/contain"
)

// These bound what a running server can have recorded for review. What doesn't fit
// is withheld all the same, and is recorded when it is seen after a review.
const (
	maxWaiting        = 5000
	maxWaitingBytes   = 16 << 20
	maxWaitingPerName = 10
)

type itemRow struct {
	TenantID   string
	ServerID   string
	Digest     string
	Kind       Kind
	Name       []byte
	Body       []byte
	RunsCode   bool
	Findings   []byte
	Version    int
	SeenAt     time.Time
	AcceptedAt *time.Time
	AcceptedBy string
}

func (itemRow) TableName() string { return "server_items" }

func (r itemRow) subject() Subject { return Subject{r.Kind, string(r.Name)} }

// Items is the definitions that one server has presented, and which of them are
// accepted. It answers from memory, and is safe for concurrent use.
type Items struct {
	service *Service
	serverKey
	server string

	mu       sync.RWMutex
	accepted map[string]bool // by digest, and false for one that waits
	// waiting holds, for each subject, the versions of its definitions that wait.
	waiting                    map[Subject][]int
	waitingCount, waitingBytes int
	runsCode                   map[string]bool // by tool
	// unsaved were seen in a running server, and are not stored yet.
	unsaved []itemRow
}

func (s *Service) newItems(row serverRow) *Items {
	l := &Items{service: s, serverKey: serverKey{row.TenantID, row.ID}, server: row.Name}
	l.clear()
	return l
}

// clear needs l.mu held.
func (l *Items) clear() {
	l.accepted, l.waiting, l.runsCode = map[string]bool{}, map[Subject][]int{}, map[string]bool{}
	l.waitingCount, l.waitingBytes = 0, 0
}

// enter needs l.mu held.
func (l *Items) enter(row itemRow, size int) {
	if _, known := l.accepted[row.Digest]; known {
		return
	}
	if l.accepted[row.Digest] = row.AcceptedAt != nil; row.AcceptedAt == nil {
		l.waiting[row.subject()] = append(l.waiting[row.subject()], row.Version)
		l.waitingCount, l.waitingBytes = l.waitingCount+1, l.waitingBytes+size
	}
	if row.RunsCode {
		l.runsCode[string(row.Name)] = true
	}
}

// Accepts reports whether every one of the digests is accepted.
func (l *Items) Accepts(digests ...string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return !slices.ContainsFunc(digests, func(digest string) bool { return !l.accepted[digest] })
}

// Disputes reports whether a version has presented a definition of the subject that waits.
func (l *Items) Disputes(subject Subject, version int) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Contains(l.waiting[subject], version)
}

func (l *Items) countWaiting() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.waitingCount
}

// Observe takes a definition that a running copy of a version presented, and
// reports whether it is accepted. A new one is stored for review in the background.
func (l *Items) Observe(item Item, version int) (accepted bool) {
	if l.Accepts(item.Digest) {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	accepted, known := l.accepted[item.Digest]
	if known || l.waitingCount >= maxWaiting || l.waitingBytes+len(item.Body) > maxWaitingBytes || len(l.waiting[item.Subject]) >= maxWaitingPerName {
		return accepted
	}
	row := l.rowOf(item, version)
	l.enter(row, len(row.Body))
	if l.unsaved = append(l.unsaved, row); len(l.unsaved) == 1 {
		go func() {
			defer contain.Panic(func(error) {}) // What was not stored stays withheld.
			if err := l.service.change(context.Background(), l.tenantID, l.sync); err != nil {
				l.service.config.Log.Warn("A changed definition was not stored for review", "server", l.serverID, "error", err)
			}
		}()
	}
	return false
}

func (l *Items) rowOf(item Item, version int) itemRow {
	return itemRow{
		TenantID: l.tenantID, ServerID: l.serverID, Digest: item.Digest, Kind: item.Kind, Name: []byte(item.Name), Body: item.Body.Clone(),
		RunsCode: item.Kind == KindTool && scan.RunsCode(item.Body), Version: version, SeenAt: time.Now(),
	}
}

// in scopes a query to the server's rows.
func (l *Items) in(db *gorm.DB) *gorm.DB {
	return db.Model(&itemRow{}).Where("tenant_id = ? AND server_id = ?", l.tenantID, l.serverID)
}

// sync stores what was observed, and reads all anew. The tenant's lock is held.
func (l *Items) sync(ctx context.Context) error {
	s := l.service
	l.mu.Lock()
	rows := l.unsaved
	l.unsaved = nil
	l.mu.Unlock()
	live := s.lookup(l.tenantID, l.server)
	if live == nil || live.route.Items != l {
		return nil
	}
	if len(rows) > 0 {
		s.scanRows(live.route, rows)
		if err := s.db.WithContext(ctx).Clauses(clause.OnConflict{DoNothing: true}).CreateInBatches(rows, 500).Error; err != nil {
			l.forget(rows)
			return fmt.Errorf("store changed definitions: %w", err)
		}
	}
	news, err := l.load(ctx, rows)
	if err == nil {
		s.tellChanged(live.row, news)
	}
	return err
}

// forget lets rows that could not be stored be observed again.
func (l *Items) forget(rows []itemRow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, row := range rows {
		if !l.accepted[row.Digest] {
			delete(l.accepted, row.Digest)
		}
	}
}

// load reads the items, and returns those of added whose subject had nothing waiting
// before: a description that holds the time would otherwise be news for ever.
func (l *Items) load(ctx context.Context, added []itemRow) (news []itemRow, err error) {
	var stored []struct {
		Row  itemRow `gorm:"embedded"`
		Size int
	}
	err = l.in(l.service.db.WithContext(ctx)).Select("digest, kind, name, runs_code, version, accepted_at, length(body) AS size").Scan(&stored).Error
	if err != nil {
		return nil, fmt.Errorf("read pinned definitions: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clear()
	for _, each := range stored {
		l.enter(each.Row, each.Size)
	}
	counts := map[Subject]int{}
	for _, row := range added {
		if !l.accepted[row.Digest] {
			if counts[row.subject()]++; counts[row.subject()] == len(l.waiting[row.subject()]) {
				news = append(news, row)
			}
		}
	}
	for _, row := range l.unsaved {
		l.enter(row, len(row.Body))
	}
	return news, nil
}

func (s *Service) tellChanged(server serverRow, rows []itemRow) {
	if len(rows) == 0 {
		return
	}
	fate := "What changed is withheld until a person accepts it on the server's Review page."
	if server.Pinning == PinningReport {
		fate = "Its pinning only reports, so nothing is withheld."
	}
	s.tell(server.TenantID, NoticeChanged, server.Name, "Server %q changed or added %s. %s", server.Name, nameRows(rows), fate)
}

func nameRows(rows []itemRow) string {
	const shown = 3
	var names []string
	for _, row := range rows[:min(len(rows), shown)] {
		if row.Kind == KindInstructions {
			names = append(names, "its instructions")
		} else {
			names = append(names, fmt.Sprintf("the %s %.64q", row.Kind, row.Name))
		}
	}
	if len(rows) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(rows)-shown))
	}
	return strings.Join(names, ", ")
}

// RunsCode reports whether a tool is flagged as running shell commands or code, in
// any definition of it that the server has presented. One that it has not
// presented is judged by its name.
func (r Route) RunsCode(tool string) bool {
	flagged := false
	if l := r.Items; l != nil {
		l.mu.RLock()
		flagged = l.runsCode[tool]
		l.mu.RUnlock()
	}
	return flagged || r.Pins.Digests(Subject{KindTool, tool}) == nil && scan.NameRunsCode(tool)
}
