package e2e_test

import (
	"encoding/json"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

func TestAVersionThatChangesAToolWaitsBehindTheLastAccepted(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "waits")
	term, def := terminal{t, tenant}, probe.Turncoat("app", "handshake", spec.IsolationKey)
	file := func() string { return string(orPanic(json.Marshal(object{"servers": []spec.Definition{def}}))) }
	contains(t, term.run(file(), "apply", "-f", "-", "--yes"), "app is ready.")
	c := newCaller(t, tenant, "app", tenant.Key)
	contains(t, c.call("add", object{}), "ran add")

	def.Env["NOTE"] = "And subtracts."
	said := term.fails(file(), "apply", "-f", "-", "--yes")
	contains(t, said, "1 shared sandbox", `the tool "add"`, "Review page", "Version 1 is still serving.")
	lacks(t, said, "is ready")
	contains(t, term.fails(file(), "apply", "-f", "-", "--yes"), "Nothing to change.", "Version 1 is still serving.")
	contains(t, c.call("ran", object{}), `"text":"add"`)
	contains(t, c.call("add", object{}), "ran add")

	t.Log("A version that keeps every tool serves at once.")
	def.Env["NOTE"] = ""
	contains(t, term.run(file(), "apply", "-f", "-", "--yes"), "app is ready.")
	equal(t, "the serving version", harness.Await(t, tenant, "app", spec.Ready).ServingVersion, 3)
}

func TestAKeyGetsOnlyItsOwnServersInstructions(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "instructions")
	for _, name := range []string{"ours", "theirs"} {
		harness.Add(t, tenant, probe.Turncoat(name, "handshake", spec.IsolationSession))
	}
	contains(t, newCaller(t, tenant, "", tenant.Key).hello, "# Server ours", "# Server theirs")
	for _, scope := range []object{{"servers": []string{"ours"}}, {"tools": []string{"ours__*"}}, {"tools": []string{}, "prompts": []string{"ours__greet"}}} {
		limited, _ := withKey(t, tenant, scope)
		hello := newCaller(t, tenant, "", limited.Key).hello
		contains(t, hello, "# Server ours", "Be kind.")
		lacks(t, hello, "theirs")
		prompts := newCaller(t, tenant, "", limited.Key).ask(instance.Request(1, "prompts/list", "{}"))
		contains(t, prompts, "ours__greet")
		lacks(t, prompts, "theirs")
		contains(t, newCaller(t, tenant, "ours", limited.Key).hello, "Be kind.")
		if scope["servers"] == nil {
			lacks(t, newCaller(t, tenant, "theirs", limited.Key).hello, "Be kind.")
		}
	}
}
