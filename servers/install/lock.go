package install

import (
	"bytes"
	"slices"
	"time"

	"bulkhead/internal/jsondoc"
)

// The kinds of package that a lock holds beside those of its source's own type.
const (
	KindDebian = "deb"
	KindGit    = "git"
	KindConda  = "conda"
)

// Checkout is a ref of a repository, and the commit that it was first found at. It is a stored format.
type Checkout struct {
	URL    string `json:"url"`
	Ref    string `json:"ref,omitempty"`
	Commit string `json:"commit"`
}

// Extras returns the lock's repositories, each at its commit, its Debian packages and those of its Python or toolchain, by kind.
func (l Lock) Extras() map[string][]Package {
	extras := map[string][]Package{KindDebian: l.System}
	for _, p := range slices.Concat(l.Python, l.Toolchain) {
		extras[KindConda] = append(extras[KindConda], p.Package)
	}
	for _, checkout := range l.Git {
		if p := (Package{Name: checkout.URL, Version: checkout.Commit}); !slices.Contains(extras[KindGit], p) {
			extras[KindGit] = append(extras[KindGit], p)
		}
	}
	return extras
}

// SameAs reports whether two locks install the same.
func (l Lock) SameAs(other Lock) bool {
	l.ResolvedAt, l.Provenance, l.Git = time.Time{}, nil, nil
	other.ResolvedAt, other.Provenance, other.Git = time.Time{}, nil, nil
	return bytes.Equal(jsondoc.Encode(l), jsondoc.Encode(other))
}

// Locker is a lock that a build's stages add to. Each stores what it resolved before it installs that.
type Locker struct {
	Lock Lock
	Save func(Lock) error
}

// Source returns the lock if its source's own part is resolved, or else nil.
func (l *Locker) Source() *Lock {
	if l.Lock.Version == "" && len(l.Lock.Packages) == 0 {
		return nil
	}
	return new(l.Lock)
}

// SaveSource stores the source's own part.
func (l *Locker) SaveSource(own Lock) error {
	own.System, own.Compiler, own.Git = l.Lock.System, l.Lock.Compiler, l.Lock.Git
	l.Lock = own
	return l.Save(l.Lock)
}

func (l *Locker) commitOf(repository Repository) string {
	for _, checkout := range l.Lock.Git {
		if checkout.URL == repository.URL && checkout.Ref == repository.Ref {
			return checkout.Commit
		}
	}
	return ""
}
