package api

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// Caller is a key, or else a person in the dashboard.
func Caller(v *visit.Visit) ondemand.Caller {
	by := ondemand.Caller{TenantID: v.TenantID(), KeyID: v.Key.ID, KeyName: v.Key.Name}
	if v.Grant != nil {
		by.OwnOnly, by.PackagesOnly, by.NoSecrets = v.Key.Role != tenants.RoleAdmin, !v.Grant.Has(tenants.SandboxEgress), !v.Grant.Has(tenants.SandboxSecrets)
	}
	return by
}

func idempotencyKey(v *visit.Visit) string { return v.Header.Get("Idempotency-Key") }

var sandboxFields = map[string]string{
	"template": "a string", "snapshot": "a snapshot's ID", "ttl_seconds": "a whole number", "limits": "an object of numbers", "count": "a whole number",
	"egress": "an object with default, allow and block", "default": `"deny" or "allow"`, "allow": "a list of strings", "block": "a list of strings",
	"name": "a string", "port": "a whole number", "path": "a string", "expires_in_seconds": "a whole number",
	"command": "a string", "cwd": "a string", "env": "an object of strings", "timeout_seconds": "a number", "stdin": "a string", "stdin_base64": "Base64", "stream": "true or false",
	"metadata": "an object of strings", "secrets": "a list of objects with secret and env", "on_ttl": `"kill" or "pause"`, "close": "true or false", "signal": "a name such as SIGTERM",
	"pty": "an object with columns and rows", "columns": "a whole number up to 65535", "rows": "a whole number up to 65535",
}

// sandboxRequest reads a body that may be empty. It first finds the sandbox that the
// route names, so that nobody learns anything of one that is not theirs.
func sandboxRequest[T any](onDemand *ondemand.Service, v *visit.Visit, limit int) (request T, err error) {
	if id := v.Params("id"); id != "" {
		if _, err := onDemand.Get(v.Context(), Caller(v), id); err != nil {
			return request, err
		}
	}
	body, err := v.BodyUpTo(limit)
	if err == nil && len(bytes.TrimSpace(body)) > 0 {
		err = decodeObject(body, &request, sandboxFields)
	}
	v.Parsed() // What follows may take as long as a command does.
	return request, err
}

// Sandboxes serves the sandboxes that are made by API, and their snapshots.
type Sandboxes struct {
	onDemand *ondemand.Service
	reader   *servers.Reader
}

// NewSandboxes takes its services from cfg.
func NewSandboxes(cfg site.Config) Sandboxes { return Sandboxes{cfg.OnDemand, cfg.Servers.Reader} }

func (h Sandboxes) listSandboxes(v *visit.Visit) error {
	wanted := map[string]string{}
	for name, values := range v.URL.Query() {
		if key, found := strings.CutPrefix(name, "metadata["); found && strings.HasSuffix(key, "]") {
			wanted[strings.TrimSuffix(key, "]")] = values[0]
		} else if strings.HasPrefix(name, "metadata") { // Ignoring it would list sandboxes that the caller may go on to kill.
			return fault.BadField("metadata", "To list by metadata, write metadata[KEY]=VALUE.")
		}
	}
	return sendList(v, slices.DeleteFunc(h.onDemand.List(Caller(v)), func(s ondemand.Sandbox) bool { return !s.HasMetadata(wanted) }), "")
}

func (h Sandboxes) createSandbox(v *visit.Visit) error {
	spec, err := sandboxRequest[ondemand.Spec](h.onDemand, v, visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	made, err := h.onDemand.Create(v.Context(), Caller(v), idempotencyKey(v), spec)
	if err != nil {
		return err
	}
	v.Location(visit.APIPrefix + "/sandboxes/" + made.ID)
	return v.Status(http.StatusCreated).JSON(made)
}

func (h Sandboxes) getSandbox(v *visit.Visit) error {
	return v.Answer(h.onDemand.Get(v.Context(), Caller(v), v.Params("id")))
}

// KillSandbox ends the route's sandbox.
func (h Sandboxes) KillSandbox(v *visit.Visit) error {
	v.Status(http.StatusNoContent)
	return h.onDemand.Kill(v.Context(), Caller(v), v.Params("id"))
}

func (h Sandboxes) extendSandbox(v *visit.Visit) error {
	request, err := sandboxRequest[struct {
		TTLSeconds int `json:"ttl_seconds"`
	}](h.onDemand, v, visit.MaxBodyBytes)
	if err != nil {
		return err
	}
	return v.Answer(h.onDemand.Extend(v.Context(), Caller(v), v.Params("id"), request.TTLSeconds))
}

// PauseSandbox pauses the route's sandbox.
func (h Sandboxes) PauseSandbox(v *visit.Visit) error {
	return v.Answer(h.onDemand.Pause(v.Context(), Caller(v), v.Params("id")))
}

// ResumeSandbox resumes the route's sandbox.
func (h Sandboxes) ResumeSandbox(v *visit.Visit) error {
	return v.Answer(h.onDemand.Resume(v.Context(), Caller(v), v.Params("id")))
}

func (h Sandboxes) forkSandbox(v *visit.Visit) error {
	spec, err := sandboxRequest[ondemand.ForkSpec](h.onDemand, v, visit.MaxBodyBytes)
	if err != nil {
		return err
	}
	copies, err := h.onDemand.Fork(v.Context(), Caller(v), idempotencyKey(v), v.Params("id"), spec)
	if err != nil {
		return err
	}
	v.ChangeDetail = "Copies:"
	for _, made := range copies {
		v.ChangeDetail += " " + made.ID
	}
	v.Status(http.StatusCreated)
	return sendList(v, copies, "")
}

func (h Sandboxes) getSandboxEgress(v *visit.Visit) error {
	machine, err := h.onDemand.Get(v.Context(), Caller(v), v.Params("id"))
	if err != nil {
		return err
	}
	return sendTagged(v, machine.Egress)
}

// putSandboxEgress takes default and allow as one thing, so that a request to
// narrow a sandbox's reach never leaves it wider than it says.
func (h Sandboxes) putSandboxEgress(v *visit.Visit) error {
	egress, err := sandboxRequest[ondemand.Egress](h.onDemand, v, visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	defer v.LockEdits()()
	machine, err := h.onDemand.Get(v.Context(), Caller(v), v.Params("id"))
	if err := cmp.Or(err, checkUnchanged(v, machine.Egress)); err != nil {
		return err
	}
	if egress.Block == nil {
		egress.Block = machine.Egress.Block
	} else if egress.Default == "" && egress.Allow == nil {
		egress.Default, egress.Allow = machine.Egress.Default, machine.Egress.Allow
	}
	if machine, err = h.onDemand.SetEgress(v.Context(), Caller(v), machine.ID, egress); err != nil {
		return err
	}
	return sendTagged(v, machine.Egress)
}

func (h Sandboxes) takeSnapshot(v *visit.Visit) error {
	request, err := sandboxRequest[struct {
		Name string `json:"name"`
	}](h.onDemand, v, visit.MaxBodyBytes)
	if err != nil {
		return err
	}
	snapshot, err := h.onDemand.TakeSnapshot(v.Context(), Caller(v), idempotencyKey(v), v.Params("id"), request.Name)
	if err != nil {
		return err
	}
	v.Location(visit.APIPrefix + "/snapshots/" + snapshot.ID)
	return v.Status(http.StatusCreated).JSON(snapshot)
}

func (h Sandboxes) listSnapshots(v *visit.Visit) error {
	return v.Answer(whole(h.onDemand.Snapshots(v.Context(), Caller(v))))
}

func (h Sandboxes) getSnapshot(v *visit.Visit) error {
	return v.Answer(h.onDemand.Snapshot(v.Context(), Caller(v), v.Params("id")))
}

// DeleteSnapshot deletes the route's snapshot, unless a server is made from it.
func (h Sandboxes) DeleteSnapshot(v *visit.Visit) error {
	snapshot, err := h.onDemand.Snapshot(v.Context(), Caller(v), v.Params("id"))
	if err == nil {
		err = h.reader.CheckUnused(v.Context(), v.TenantID(), snapshot.ID)
	}
	if err != nil {
		return err
	}
	v.Status(http.StatusNoContent)
	return h.onDemand.DeleteSnapshot(v.Context(), Caller(v), snapshot.ID)
}
