package pins

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"

	"bulkhead/servers/scan"
)

// These bound what a running server can have recorded for review. What doesn't fit
// is withheld all the same, and is recorded when it is seen after a review.
const (
	maxWaiting        = 5000
	maxWaitingBytes   = 16 << 20
	maxWaitingPerName = 10
)

// ItemRow is an Item as it is stored.
type ItemRow struct {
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
	// ByMeaning is false for a Digest of an earlier form, until that is converted at start-up.
	ByMeaning bool
}

// TableName is for gorm.
func (ItemRow) TableName() string { return "server_items" }

func (r ItemRow) subject() Subject { return Subject{r.Kind, string(r.Name)} }

// Items is the definitions that one server has presented, and which of them are
// accepted. It answers from memory, and is safe for concurrent use.
type Items struct {
	TenantID, ServerID, Server string

	db *gorm.DB
	// save is called, on a goroutine of its own, when there is something new for TakeUnsaved.
	save func(*Items)

	mu       sync.RWMutex
	accepted map[string]bool // by digest, and false for one that waits
	// waiting holds, for each subject, the versions of its definitions that wait.
	waiting                    map[Subject][]int
	waitingCount, waitingBytes int
	runsCode                   map[string]bool // by tool
	// presented has, by version, the subjects of the digests that it is known to have presented.
	presented map[int]map[string]Subject
	// unsaved were seen in a running server, and are not stored yet.
	unsaved []ItemRow
}

// NewItems returns those of a server, which are empty until Load. save is to store what TakeUnsaved returns.
func NewItems(db *gorm.DB, tenantID, serverID, server string, save func(*Items)) *Items {
	l := &Items{TenantID: tenantID, ServerID: serverID, Server: server, db: db, save: save, presented: map[int]map[string]Subject{}}
	l.clear()
	return l
}

// TakeUnsaved returns what was observed since it was last called.
func (l *Items) TakeUnsaved() (rows []ItemRow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	rows, l.unsaved = l.unsaved, nil
	return rows
}

// RunsCode reports whether any definition of a tool was flagged as running code. Nil has none.
func (l *Items) RunsCode(tool string) bool {
	if l == nil {
		return false
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.runsCode[tool]
}

// clear needs l.mu held.
func (l *Items) clear() {
	l.accepted, l.waiting, l.runsCode = map[string]bool{}, map[Subject][]int{}, map[string]bool{}
	l.waitingCount, l.waitingBytes = 0, 0
}

// enter needs l.mu held.
func (l *Items) enter(row ItemRow, size int) {
	l.notePresented(row.Version, row.Digest, row.subject())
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

// notePresented needs l.mu held.
func (l *Items) notePresented(version int, digest string, subject Subject) {
	if l.presented[version] == nil {
		l.presented[version] = map[string]Subject{}
	}
	l.presented[version][digest] = subject
}

// Outgrew reports whether a copy of a version has presented a definition of a kind that its pins lack.
func (l *Items) Outgrew(p *Pins, version int, kind Kind) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for digest, subject := range l.presented[version] {
		if subject.Kind == kind && !slices.Contains(p.Digests(subject), digest) {
			return true
		}
	}
	return false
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

// CountWaiting returns how many wait for review.
func (l *Items) CountWaiting() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.waitingCount
}

// Observe takes a definition that a running copy of a version presented, and
// reports whether it is accepted. A new one is stored for review in the background.
func (l *Items) Observe(item Item, version int) (accepted bool) {
	l.mu.RLock()
	_, noted := l.presented[version][item.Digest]
	accepted = l.accepted[item.Digest]
	l.mu.RUnlock()
	if accepted && noted {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	accepted, known := l.accepted[item.Digest]
	if known {
		l.notePresented(version, item.Digest, item.Subject)
	}
	if known || l.waitingCount >= maxWaiting || l.waitingBytes+len(item.Body) > maxWaitingBytes || len(l.waiting[item.Subject]) >= maxWaitingPerName {
		return accepted
	}
	row := l.RowOf(item, version)
	l.enter(row, len(row.Body))
	if l.unsaved = append(l.unsaved, row); len(l.unsaved) == 1 {
		go l.save(l)
	}
	return false
}

// RowOf returns the row of an item that a version presented just now.
func (l *Items) RowOf(item Item, version int) ItemRow {
	return ItemRow{
		TenantID: l.TenantID, ServerID: l.ServerID, Digest: item.Digest, Kind: item.Kind, Name: []byte(item.Name), Body: item.Body.Clone(),
		RunsCode: item.Kind == KindTool && scan.RunsCode(item.Body), Version: version, SeenAt: time.Now(), ByMeaning: true,
	}
}

// Rows scopes a query to the server's rows.
func (l *Items) Rows(db *gorm.DB) *gorm.DB {
	return db.Model(&ItemRow{}).Where("tenant_id = ? AND server_id = ?", l.TenantID, l.ServerID)
}

// Forget lets rows that could not be stored be observed again.
func (l *Items) Forget(rows []ItemRow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, row := range rows {
		if !l.accepted[row.Digest] {
			delete(l.accepted, row.Digest)
		}
	}
}

// Load reads the items, and returns those of added whose subject had nothing waiting
// before: a description that holds the time would otherwise be news for ever.
func (l *Items) Load(ctx context.Context, added []ItemRow) (news []ItemRow, err error) {
	var stored []struct {
		Row  ItemRow `gorm:"embedded"`
		Size int
	}
	err = l.Rows(l.db.WithContext(ctx)).Select("digest, kind, name, runs_code, version, accepted_at, length(body) AS size").Scan(&stored).Error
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
