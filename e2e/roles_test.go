package e2e_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/inorder"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers/spec"
)

// statusOf returns the values of one line of a process's status.
func statusOf(pid int, name string) []string {
	_, rest, _ := strings.Cut(string(orPanic(os.ReadFile(fmt.Sprint("/proc/", pid, "/status")))), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

func idOf(pid int, name string) uint32 { return uint32(orPanic(strconv.Atoi(statusOf(pid, name)[0]))) }

// socketsOf asks the kernel which of a process's sockets listen for TCP, and which lead to PostgreSQL.
func socketsOf(pid int) (listening, database int) {
	postgres := orPanic(user.Lookup("postgres")).Uid
	process := orPanic(unix.PidfdOpen(pid, 0))
	defer func() { _ = unix.Close(process) }()
	for _, entry := range orPanic(os.ReadDir(fmt.Sprint("/proc/", pid, "/fd"))) {
		if target, _ := os.Readlink(fmt.Sprint("/proc/", pid, "/fd/", entry.Name())); !strings.HasPrefix(target, "socket:") {
			continue
		}
		fd, err := unix.PidfdGetfd(process, orPanic(strconv.Atoi(entry.Name())), 0)
		if err != nil { // It has just been closed.
			continue
		}
		domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		if accepts, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); accepts != 0 && domain != unix.AF_UNIX {
			listening++
		}
		if peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && fmt.Sprint(peer.Uid) == postgres {
			database++
		}
		_ = unix.Close(fd)
	}
	return listening, database
}

// remembers searches all the memory that a process can write.
func remembers(pid int, needles ...[]byte) bool {
	memory := orPanic(os.Open(fmt.Sprint("/proc/", pid, "/mem")))
	defer func() { _ = memory.Close() }()
	for line := range strings.Lines(string(orPanic(os.ReadFile(fmt.Sprint("/proc/", pid, "/maps"))))) {
		var from, to int64
		var rights string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &rights); err != nil || !strings.HasPrefix(rights, "rw") {
			continue
		}
		content := make([]byte, to-from)
		_, _ = memory.ReadAt(content, from) // It may have just been unmapped.
		if slices.ContainsFunc(needles, func(needle []byte) bool { return bytes.Contains(content, needle) }) {
			return true
		}
	}
	return false
}

// canAs reports whether a process's user can run a command in the data folder.
func canAs(t *testing.T, pid int, dataDir, script string) bool {
	dir := orPanic(os.Open(dataDir))
	defer func() { _ = dir.Close() }()
	command := exec.CommandContext(t.Context(), "sh", "-c", "D=/proc/self/fd/3; "+script)
	command.Dir, command.ExtraFiles = "/", []*os.File{dir}
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: idOf(pid, "Uid"), Gid: idOf(pid, "Gid")}}
	return command.Run() == nil
}

// freeLowPort is one that only root may listen on.
func freeLowPort(t *testing.T) string {
	for port := 1023; port > 900; port-- {
		if listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port)); err == nil && listener.Close() == nil {
			return listener.Addr().String()
		}
	}
	t.Fatal("no port below 1024 is free")
	return ""
}

func TestRoles(t *testing.T) {
	t.Parallel()
	const token, clientSecret = "real-token-91c4e07a", "client-secret-7d20c1b6e5"
	world := newOutside(t)
	running := harness.Start(t, world.open(t), func(o *instance.Options) {
		// The front may not enter the folder above the data folder.
		inner := filepath.Join(o.DataDir, "private")
		if err := errors.Join(os.Chmod(o.DataDir, 0o700), os.Mkdir(inner, 0o700), os.Rename(o.DataDir+"/images", inner+"/images")); err != nil {
			t.Fatal(err)
		}
		o.DataDir, o.ServeArgs = inner, append(o.ServeArgs, "--listen", freeLowPort(t))
		o.Env = append(o.Env, "BULKHEAD_OIDC_CLIENT_SECRET="+clientSecret)
	})
	tenant := harness.Tenant(t, running, "acme")
	harness.Do(t, tenant, http.MethodPut, "/secrets/api", object{"value": token, "hosts": []string{world.host("api.test")}}, nil)
	caller := shell("caller")
	caller["secrets"], caller["egress"] = []object{{"secret": "api", "env": "TOKEN"}}, object{"allow": []string{world.host("api.test")}}
	harness.Add(t, tenant, caller)
	harness.Add(t, tenant, plainProbe("own", spec.IsolationSession))
	harness.Add(t, tenant, plainProbe("shared", spec.IsolationKey))
	open := func(server string) *instance.Light {
		return orPanic(instance.Open(harness.Context(t), tenant.MCPURL(server), tenant.Key))
	}
	call := func(session *instance.Light, tool, args string) string {
		t.Helper()
		text, err := session.Call(harness.Context(t), tool, args)
		if err != nil {
			t.Fatalf("%s: %v", tool, err)
		}
		return text
	}
	restart := func(role string, signal syscall.Signal) {
		t.Helper()
		if err := running.Restart(harness.Context(t), role, signal); err != nil {
			t.Fatal(err)
		}
	}
	reachesOut := func(session *instance.Light) {
		t.Helper()
		curl := "curl -sS --retry 20 --retry-delay 1 --retry-all-errors -H \"Authorization: Bearer $TOKEN\" https://"
		call(session, "run", `{"command":`+strconv.Quote(curl+world.host("api.test"))+`}`)
		equal(t, "what the host received", world.take("api.test"), token)
		if _, err := session.Call(harness.Context(t), "run", `{"command":"curl -sS https://`+world.host("denied.test")+`"}`); err == nil {
			t.Error("a host that is not allowed was reached")
		}
	}
	outward := open("caller")
	reachesOut(outward)

	t.Log("Only the front holds the port, the database and the master key, and it is not root.")
	front, worker, egress := running.Role(instance.Front), running.Role(instance.Worker), running.Role(instance.Egress)
	for name, pid := range inorder.Map(map[string]int{"front": front, "egress": egress}) {
		if slices.Contains(slices.Concat(statusOf(pid, "Uid"), statusOf(pid, "Gid"), statusOf(pid, "Groups")), "0") {
			t.Errorf("the %s is root, or in its group", name)
		}
		equal(t, "the capabilities of the "+name, strings.Trim(statusOf(pid, "CapPrm")[0], "0"), "")
		equal(t, "no new privileges for the "+name, statusOf(pid, "NoNewPrivs")[0], "1")
	}
	if listening, database := socketsOf(front); listening != 1 || database == 0 || !remembers(front, []byte(token)) || !remembers(front, []byte(clientSecret)) {
		t.Errorf("the front has %d ports and %d database sockets, or its secrets can't be seen, so the rest would prove nothing", listening, database)
	}
	written := bytes.TrimSpace(orPanic(os.ReadFile(filepath.Join(running.DataDir, "master.key"))))
	key := orPanic(hex.DecodeString(string(written)))
	for name, pid := range inorder.Map(map[string]int{"serve": running.PID(), "worker": worker, "egress": egress}) {
		// The egress process listens in the tenant's namespace.
		if listening, database := socketsOf(pid); database > 0 || listening > 0 && pid != egress {
			t.Errorf("%s has %d ports and %d database sockets", name, listening, database)
		}
		if remembers(pid, written, key) || pid != running.PID() && remembers(pid, []byte(clientSecret)) {
			t.Errorf("%s has the master key, or a secret of the front's settings", name)
		}
	}
	equal(t, "the front reads the master key", canAs(t, front, running.DataDir, "cat $D/master.key"), true)
	for _, script := range []string{"cat $D/sleep.key", "ls $D/", "touch $D/trusted.json", "ls $D/images", "ls $D/postgres", "echo >>$D/host-folders.json"} {
		equal(t, "as the front, "+script, canAs(t, front, running.DataDir, script), false)
	}
	equal(t, "the egress process reads the master key", canAs(t, egress, running.DataDir, "cat $D/master.key"), false)

	t.Log("Awake sandboxes outlive the front, whether it is killed or replaced.")
	machine := newMachine(t, tenant, object{})
	machine.sh("setsid sleep 4321 >/dev/null 2>&1 &")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGUSR2} {
		sessions := map[string]*instance.Light{"own": open("own"), "shared": open("shared")}
		inFlight := make(chan error, 1)
		if signal == syscall.SIGKILL {
			go func() {
				_, err := sessions["own"].Call(harness.Context(t), "hold", `{"text":"stale"}`)
				inFlight <- err
			}()
			harness.Until(t, "a call is in flight", func() bool { return call(sessions["own"], "held", "{}") == "1" })
		}
		sessions["new"] = open("own")
		for name, session := range inorder.Map(sessions) {
			call(session, "remember", fmt.Sprintf(`{"text":"%s %v"}`, name, signal))
		}
		restart(instance.Front, signal)
		if signal == syscall.SIGKILL {
			if <-inFlight == nil {
				t.Error("a call in flight was answered")
			}
			equal(t, "the calls released, whose reply must answer no other", call(sessions["own"], "release", "{}"), "1")
		}
		for name, session := range inorder.Map(sessions) {
			equal(t, "what the session recalls", call(session, "recall", "{}"), fmt.Sprint(name, " ", signal))
		}
		contains(t, machine.sh("pgrep -a sleep"), "sleep 4321")
		reachesOut(outward)
		equal(t, "the states of those that slept", len(orPanic(filepath.Glob(running.DataDir+"/sleeping/*/*"))), 0)
		equal(t, "the worker", running.Role(instance.Worker), worker)
	}

	t.Log("They outlive the egress process, and keep their rules.")
	restart(instance.Egress, syscall.SIGKILL)
	reachesOut(outward)

	t.Log("An adopted sandbox sleeps and wakes. Awake ones end with the worker, and the next one serves.")
	machine.do(http.MethodPost, "/pause", nil, nil)
	lost := newMachine(t, tenant, object{})
	restart(instance.Worker, syscall.SIGKILL)
	harness.Until(t, "the awake sandbox has ended", func() bool { return lost.get().State == ondemand.Ended })
	contains(t, lost.get().EndReason, "stopped unexpectedly")
	contains(t, machine.sh("pgrep -a sleep"), "sleep 4321")
	reachesOut(open("caller"))
}
