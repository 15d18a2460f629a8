package secrets

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/internal/keyring"
	"bulkhead/internal/linux"
	"bulkhead/internal/owner"
)

// MasterKeyFile is in the data folder, with one key in hex on each line. The first
// seals, and any opens: there are several only while a rotation is unfinished.
const MasterKeyFile = "master.key"

const (
	secretsTable     = "secrets"
	credentialsTable = "credentials"
	keysTable        = "tenant_keys"
)

// sealedTables are all that a rotation has to cover, with what their labels have as a name. Secrets
// come last, since deleting one deletes its credentials.
var sealedTables = [][2]string{{credentialsTable, "name || '/' || holder"}, {keysTable, "name"}, {secretsTable, "name"}}

type sealedRow struct {
	TenantID, Name string
	Sealed         []byte
}

type masterKeys keyring.Ring

func label(table, tenantID, name string) []byte { return []byte(table + "/" + tenantID + "/" + name) }

var errUnreadable = errors.New("it was not sealed with the key in " + MasterKeyFile +
	": put back the file that belongs to this database, or run `bulkhead admin rotate-master-key --forget-unreadable` and enter the secrets again")

func (k masterKeys) seal(label, plain []byte) []byte { return keyring.Ring(k).Seal(label, plain) }

func (k masterKeys) open(label, sealed []byte) ([]byte, error) {
	if plain, ok := keyring.Ring(k).Open(label, sealed); ok {
		return plain, nil
	}
	return nil, fmt.Errorf("open %s: %w", label, errUnreadable)
}

// withKeyring reads the file and holds its lock while use runs, so that nothing is
// stored under a key that another process is retiring. With no file, the ring is empty.
func withKeyring(dataDir string, use func(masterKeys) error) error {
	path := filepath.Join(dataDir, MasterKeyFile)
	lock, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := linux.Lock(lock); err != nil {
		return err
	}
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	var keys masterKeys
	for line := range strings.FieldsSeq(string(text)) {
		key, err := hex.DecodeString(line)
		if err != nil || len(key) != keyring.KeySize {
			return fmt.Errorf("%s is damaged: put it back from a backup", path)
		}
		keys = append(keys, key)
	}
	return use(keys)
}

func (k masterKeys) text() (text []byte) {
	for _, key := range k {
		text = append(hex.AppendEncode(text, key), '\n')
	}
	return text
}

// saveFirst fills a file that is missing or empty. The front may write to that file, and not to its folder.
func (k masterKeys) saveFirst(dataDir string) error {
	file, err := os.OpenFile(filepath.Join(dataDir, MasterKeyFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(k.text())
	return errors.Join(err, file.Sync(), file.Close())
}

// save replaces the file in one step that survives a power cut. It keeps its owner.
func (k masterKeys) save(dataDir string) error {
	path := filepath.Join(dataDir, MasterKeyFile)
	err := linux.Replace(path, func(file *os.File) error {
		_, err := file.Write(k.text())
		if info, missing := os.Stat(path); missing == nil && err == nil {
			err = file.Chown(owner.Of(info))
		}
		return err
	}, false)
	if err != nil {
		return err
	}
	dir, err := os.Open(dataDir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Rotation is what RotateMasterKey did.
type Rotation struct {
	Resealed  int `json:"resealed"`
	Forgotten int `json:"forgotten"`
}

// RotateMasterKey seals everything under a new key, and then drops the old. The
// file holds both in between, so a crash at any point loses nothing. It may run
// while another process serves. What the old key can't open is an error, or is
// deleted if forgetUnreadable is set.
func RotateMasterKey(ctx context.Context, db *gorm.DB, dataDir string, forgetUnreadable bool) (done Rotation, err error) {
	err = withKeyring(dataDir, func(old masterKeys) error {
		both := append(masterKeys(keyring.New()), old...)
		err := db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			for _, table := range sealedTables {
				if err := both.reseal(tx, table[0], table[1], forgetUnreadable, &done); err != nil {
					return err
				}
			}
			// The commit must be on disk before the old key goes.
			return errors.Join(tx.Exec("SET LOCAL synchronous_commit = on").Error, both.save(dataDir))
		})
		if err != nil {
			return err
		}
		return both[:1].save(dataDir)
	})
	return done, err
}

func (k masterKeys) reseal(tx *gorm.DB, table, nameColumn string, forgetUnreadable bool, done *Rotation) error {
	var rows []struct {
		TenantID, Place, Name string
		Sealed                []byte
	}
	if err := tx.Table(table).Clauses(clause.Locking{Strength: "UPDATE"}).Select("tenant_id, ctid::text AS place, sealed, " + nameColumn + " AS name").Find(&rows).Error; err != nil {
		return err
	}
	for _, row := range rows {
		name := label(table, row.TenantID, row.Name)
		this := tx.Table(table).Where("ctid = ?::tid", row.Place)
		plain, err := k.open(name, row.Sealed)
		if err == nil {
			done.Resealed++
			err = this.Update("sealed", k.seal(name, plain)).Error
		} else if forgetUnreadable {
			done.Forgotten++
			err = this.Delete(&sealedRow{}).Error
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// NewMasterKey returns the content of a new MasterKeyFile.
func NewMasterKey() []byte { return masterKeys(keyring.New()).text() }
