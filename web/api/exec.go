package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"bulkhead/audit"
	"bulkhead/gateway/enforce"
	"bulkhead/internal/fault"
	"bulkhead/internal/tail"
	"bulkhead/policy"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/secrets"
	"bulkhead/tenants"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

const (
	// execBodyBytes leaves room for 16 MiB of input in Base64.
	execBodyBytes = 24 << 20
	// keptOutputBytes is how much of each stream a reply that is not streamed holds.
	keptOutputBytes = 8 << 20
)

// ExecRequest asks for a command to be run.
type ExecRequest struct {
	ondemand.Command
	Stream bool `json:"stream"`
}

// ExecReply is how a command ended, if its output was not streamed.
type ExecReply struct {
	ondemand.Exit
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
}

// head keeps the start of what is written to it.
type head struct {
	data []byte
	cut  bool
}

func (h *head) Write(p []byte) (int, error) {
	room := keptOutputBytes - len(h.data)
	h.data, h.cut = append(h.data, p[:min(len(p), room)]...), h.cut || len(p) > room
	return len(p), nil
}

// Commands runs commands in sandboxes that were made by API.
type Commands struct {
	audit    *audit.Trail
	onDemand *ondemand.Service
	vault    *secrets.Vault
}

// NewCommands takes its services from cfg.
func NewCommands(cfg site.Config) Commands { return Commands{cfg.Audit, cfg.OnDemand, cfg.Vault} }

func (h Commands) run(v *visit.Visit) error {
	request, err := sandboxRequest[ExecRequest](h.onDemand, v, execBodyBytes)
	if err != nil {
		return err
	}
	if request.Stream {
		return h.streamExec(v, request.Command)
	}
	var stdout, stderr head
	exit, err := h.exec(v, request.Command, func() {}, &stdout, &stderr)
	if err != nil {
		return err
	}
	exit.Truncated = exit.Truncated || stdout.cut || stderr.cut
	return v.JSON(ExecReply{exit, string(stdout.data), string(stderr.data)})
}

// masked is a command as its audit record has it.
func (h Commands) masked(v *visit.Visit, line, dir string) json.RawMessage {
	args, _ := json.Marshal(map[string]string{"command": line, "cwd": dir})
	return json.RawMessage(enforce.Mask(h.vault, v.TenantID(), tenants.User{}, args, policy.Findings{}))
}

func (h Commands) exec(v *visit.Visit, command ondemand.Command, started func(), stdout, stderr io.Writer) (ondemand.Exit, error) {
	return h.OnRecord(v, "sandbox/exec", h.masked(v, command.Line, command.Dir), func(begin func() error) (ondemand.Exit, error) {
		return h.onDemand.Exec(v.Context(), Caller(v), v.Params("id"), command, func() (err error) {
			if err = begin(); err == nil {
				started()
			}
			return err
		}, stdout, stderr)
	})
}

// OnRecord runs something in the route's sandbox. run calls begin just before it starts, which puts it on record or refuses.
func (h Commands) OnRecord(v *visit.Visit, method string, args json.RawMessage, run func(begin func() error) (ondemand.Exit, error)) (ondemand.Exit, error) {
	v.ChangesNothing = true
	record := audit.Record{TenantID: v.TenantID(), Kind: audit.Call, ActorType: audit.ByPerson, ActorID: v.Person.Account.ID, Actor: v.Person.Account.Email}
	if v.Grant != nil {
		record = audit.By(v.Grant, audit.Call)
	}
	record.Sandbox, record.Method, record.Decision, record.Args = v.Params("id"), method, audit.Allow, args
	var begun *audit.Begun
	var began time.Time
	exit, err := run(func() (err error) {
		if begun, err = h.audit.Begin(record); err != nil {
			return &fault.Error{Kind: fault.Unavailable, Code: "audit_unavailable", Cause: err, Message: "Bulkhead could not write this command's audit record, so it did not run the command."}
		}
		began = time.Now()
		return nil
	})
	if begun == nil {
		return exit, err
	}
	record.Outcome, record.DurationUS = audit.OK, time.Since(began).Microseconds()
	switch {
	case v.Context().Err() != nil || errors.Is(err, context.Canceled):
		record.Outcome = audit.Cancelled
	case err != nil:
		record.Outcome = audit.Failed
	case exit.Code != 0:
		record.Outcome = audit.ToolError
	}
	begun.End(record)
	return exit, err
}

func (h Commands) streamExec(v *visit.Visit, command ondemand.Command) error {
	out := newEvents(v)
	stdout, stderr := &tail.Characters{To: textEvents{out, "stdout"}}, &tail.Characters{To: textEvents{out, "stderr"}}
	exit, err := h.exec(v, command, out.begin, stdout, stderr)
	_, _ = stdout.Flush(), stderr.Flush() // Nobody is left to tell if these fail.
	return out.end(exit, err)
}
