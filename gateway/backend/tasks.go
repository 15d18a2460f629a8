package backend

import (
	"slices"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
)

const (
	// maxTasks bounds those of a shared sandbox whose owner is remembered.
	maxTasks = 4096
	// taskRuns is how long a task is taken to run after the last news of it.
	taskRuns = 10 * time.Minute
)

// task is work that outlasts the request that began it. It is a stored format.
type task struct {
	ID      string `json:"id"`
	Session string `json:"session"`
	// RunsUntil is zero once it has ended.
	RunsUntil time.Time `json:"runs_until,omitzero"`
	// Token is the identity of its progress token, and ClientToken the client's JSON for it.
	Token       string `json:"token,omitempty"`
	ClientToken string `json:"client_token,omitempty"`
}

// taskTable keeps each task to its own session, since a shared server believes that it has
// one client. It is empty for any other.
type taskTable struct {
	shared bool

	mu  sync.Mutex
	all []task
}

// taskOf returns the task that a server's request or notification is about, or "".
func taskOf(m *jsonrpc.Message) string {
	if strings.HasPrefix(m.Method, "notifications/tasks") {
		return rawjson.Text(rawjson.Get(m.Params, "taskId"))
	}
	return rawjson.Text(rawjson.Get(m.Params, "_meta", mcp.MetaRelatedTask, "taskId"))
}

func (tt *taskTable) find(match func(task) bool) (task, bool) {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if i := slices.IndexFunc(tt.all, match); i >= 0 {
		return tt.all[i], true
	}
	return task{}, false
}

// owner returns a session's name, or "".
func (tt *taskTable) owner(id string) string {
	t, _ := tt.find(func(t task) bool { return t.ID == id })
	return t.Session
}

func (tt *taskTable) runsForOthers(c *Client) bool {
	now := time.Now()
	_, found := tt.find(func(t task) bool { return t.Session != c.Name && t.RunsUntil.After(now) })
	return found
}

// check refuses a request about another session's task.
func (tt *taskTable) check(r *Request) (refusal *jsonrpc.Message) {
	if !tt.shared {
		return nil
	}
	ids := []rawjson.Value{r.work.Params.Get("_meta", mcp.MetaRelatedTask, "taskId")}
	if strings.HasPrefix(r.Method, "tasks/") {
		ids = append(ids, r.work.Params.Get("taskId"))
	}
	for _, id := range ids {
		if id != nil && tt.owner(rawjson.Text(id)) != r.client.Name {
			return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "There is no task %.100q.", rawjson.Text(id))
		}
	}
	return nil
}

// read learns from a result whose a new task is, and hides the others' tasks.
func (tt *taskTable) read(r *Request, j *job, reply *jsonrpc.Message) *jsonrpc.Message {
	switch {
	case !tt.shared:
	case r.Method == mcp.ListTasks:
		own := slices.DeleteFunc(rawjson.Elements(rawjson.Get(reply.Result, "tasks")), func(listed rawjson.Value) bool {
			return tt.owner(rawjson.Text(rawjson.Get(listed, "taskId"))) != r.client.Name
		})
		return reply.WithBody(rawjson.Set(reply.Result, rawjson.Array(own), "tasks"))
	case r.Method == "tasks/result":
		tt.noteStatus(r.work.Params.Set(rawjson.Quote("completed"), "status").Value())
	case strings.HasPrefix(r.Method, "tasks/"):
		tt.noteStatus(reply.Result)
	default:
		tt.add(r, j, j.relay.sandbox.speaks.TaskBegun(r.work.Params, reply.Result))
	}
	return reply
}

func (tt *taskTable) add(r *Request, j *job, described rawjson.Value) {
	if described == nil {
		return
	}
	id, token := rawjson.Text(rawjson.Get(described, "taskId")), r.work.Params.Get("_meta", "progressToken")
	if id == "" || len(id) > jsonrpc.MaxNameBytes || len(token) > jsonrpc.MaxNameBytes {
		return
	}
	tt.mu.Lock()
	tt.all = slices.DeleteFunc(tt.all, func(t task) bool { return t.ID == id })
	tt.all = append(tt.all[max(0, len(tt.all)+1-maxTasks):], task{ID: id, Session: r.client.Name, Token: j.token, ClientToken: string(token)})
	tt.mu.Unlock()
	tt.noteStatus(described)
	j.relay.sandbox.saveResume()
}

// noteStatus takes anything that may hold a task's id and status.
func (tt *taskTable) noteStatus(described rawjson.Value) {
	if !tt.shared {
		return
	}
	id, status := rawjson.Text(rawjson.Get(described, "taskId")), rawjson.Text(rawjson.Get(described, "status"))
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if i := slices.IndexFunc(tt.all, func(t task) bool { return t.ID == id }); i >= 0 {
		if tt.all[i].RunsUntil = time.Now().Add(taskRuns); status == "completed" || status == "failed" || status == "cancelled" {
			tt.all[i].RunsUntil = time.Time{}
		}
	}
}
