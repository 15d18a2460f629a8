package install

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"time"
)

// newPipDir holds a pip that can resolve as of a date, which the image's can't.
const newPipDir = "/tmp/pip"

// Backdate resolves a locked npm or PyPI package again, among the releases that its author could have
// tested it with: those up to a day after its own. The registry must give their times (for PyPI, PEP 700).
func (in *Installer) Backdate(ctx context.Context, job Job, request Request, lock Lock) (Lock, error) {
	if request.Version = lock.Version; lock.NPM != nil {
		return in.backdateNPM(ctx, job, request, lock)
	}
	return in.backdatePyPI(ctx, job, request, lock)
}

func dayAfter(released time.Time) string {
	return released.UTC().Add(24 * time.Hour).Format(time.RFC3339)
}

func (in *Installer) backdateNPM(ctx context.Context, job Job, request Request, lock Lock) (Lock, error) {
	shop, err := in.openForNPM(ctx, job, request)
	if err != nil {
		return lock, err
	}
	defer shop.close()
	listed, err := shop.capture(ctx, "Reading when it was released", "npm", "view", "--json", "--", request.Package+"@"+lock.Version, "time["+lock.Version+"]")
	if err != nil {
		return lock, err
	}
	var released time.Time
	if json.Unmarshal([]byte(listed), &released) != nil {
		return lock, Failf("The npm registry doesn't say when %s@%s was released.", request.Package, lock.Version)
	}
	shop.env["npm_config_before"] = dayAfter(released)
	dated, err := resolveNPM(ctx, shop, request)
	dated.AsOf = dayAfter(released)
	return dated, err
}

func (in *Installer) backdatePyPI(ctx context.Context, job Job, request Request, lock Lock) (Lock, error) {
	name := ProjectName(request.Package)
	hosts, env, err := in.pypiAccess(ctx, job, name)
	if err != nil {
		return lock, err
	}
	index, err := in.registry(ctx, job, "pypi", in.host.PyPI)
	if err != nil {
		return lock, err
	}
	own := slices.IndexFunc(lock.Packages, func(p Package) bool { return p.Name == name })
	if own < 0 {
		return lock, Failf("The lock does not have %s.", name)
	}
	released, err := in.index.uploadTime(ctx, index, lock.Packages[own])
	if err != nil {
		return lock, err
	}
	asOf := dayAfter(released)
	shop, err := in.open(ctx, job, hosts.list(), env)
	if err != nil {
		return lock, err
	}
	defer shop.close()
	python, err := shop.preparePython(ctx, lock.Python)
	if err != nil {
		return lock, err
	}
	if _, err := shop.run(ctx, "Installing a newer pip", "python3", "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target", newPipDir, "pip>=26"); err != nil {
		return lock, err
	}
	shop.env["PYTHONPATH"], shop.env["PIP_UPLOADED_PRIOR_TO"], shop.env["PIP_BREAK_SYSTEM_PACKAGES"] = newPipDir, asOf, "1"
	dated, _, err := resolvePyPI(ctx, shop, request, python, "-m", "pip")
	dated.AsOf, dated.Python = asOf, lock.Python
	return dated, err
}

func (c *indexClient) uploadTime(ctx context.Context, index *url.URL, p Package) (time.Time, error) {
	body, _, err := c.page(ctx, index.String()+p.Name+"/", "application/vnd.pypi.simple.v1+json", hostSet{})
	var page struct {
		Files []struct {
			Hashes   struct{ SHA256 string }
			Uploaded time.Time `json:"upload-time"`
		}
	}
	if err == nil && json.Unmarshal(body, &page) == nil {
		for _, file := range page.Files {
			if "sha256:"+file.Hashes.SHA256 == p.Hash && !file.Uploaded.IsZero() {
				return file.Uploaded, nil
			}
		}
	}
	return time.Time{}, Failf("The index does not say when %s was released.", p)
}
