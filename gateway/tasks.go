package gateway

import (
	"slices"
	"strings"
	"time"

	"bulkhead/internal/rawjson"
)

const (
	metaRelatedTask = "io.modelcontextprotocol/related-task"
	tasksExtension  = "io.modelcontextprotocol/tasks"
	// maxTasks bounds those of a shared process whose owner is remembered.
	maxTasks = 4096
	// taskRuns is how long a task is taken to run after the last news of it.
	taskRuns = 10 * time.Minute
)

// task is work that outlasts the request that began it. A shared server believes
// that it has one client, so the gateway keeps each task to its own session.
type task struct {
	ID      string `json:"id"`
	Session string `json:"session"`
	// RunsUntil is zero once it has ended.
	RunsUntil time.Time `json:"runs_until,omitzero"`
	// Token is the identity of its progress token, and ClientToken the client's JSON for it.
	Token       string `json:"token,omitempty"`
	ClientToken string `json:"client_token,omitempty"`
}

// withoutTasks removes both eras' tasks from a client's or a server's capabilities.
func withoutTasks(capabilities rawjson.Object) rawjson.Object {
	if extensions := rawjson.Parse(capabilities.Get("extensions")); extensions.Get(tasksExtension) != nil {
		capabilities = capabilities.Set(extensions.Without(tasksExtension).Value(), "extensions")
	}
	return capabilities.Without("tasks")
}

// taskOf returns the task that a server's request or notification is about, or "".
func taskOf(m *message) string {
	if strings.HasPrefix(m.method, "notifications/tasks") {
		return rawjson.Text(rawjson.Get(m.params, "taskId"))
	}
	return rawjson.Text(rawjson.Get(m.params, "_meta", metaRelatedTask, "taskId"))
}

// taskOwner returns a session's name, or "".
func (p *process) taskOwner(id string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.Tasks, func(t task) bool { return t.ID == id }); i >= 0 {
		return p.Tasks[i].Session
	}
	return ""
}

// checkTask refuses a request about another session's task.
func (p *process) checkTask(c *call) *message {
	if p.owner != nil {
		return nil
	}
	ids := []rawjson.Value{c.params.Get("_meta", metaRelatedTask, "taskId")}
	if strings.HasPrefix(c.m.method, "tasks/") {
		ids = append(ids, c.params.Get("taskId"))
	}
	for _, id := range ids {
		if id != nil && p.taskOwner(rawjson.Text(id)) != c.session.name {
			return failf(codeInvalidParams, "There is no task %.100q.", rawjson.Text(id))
		}
	}
	return nil
}

// noteTasks learns from a reply whose a new task is, and hides the others' tasks.
func (p *process) noteTasks(c *call, j *job, reply *message) *message {
	switch {
	case p.owner != nil || reply.result == nil:
	case c.m.method == methodListTasks:
		own := slices.DeleteFunc(rawjson.Elements(rawjson.Get(reply.result, "tasks")), func(listed rawjson.Value) bool {
			return p.taskOwner(rawjson.Text(rawjson.Get(listed, "taskId"))) != c.session.name
		})
		return reply.withBody(rawjson.Set(reply.result, rawjson.Array(own), "tasks"))
	case c.m.method == "tasks/result":
		p.noteTaskStatus(c.params.Set(rawjson.Quote("completed"), "status").Value())
	case strings.HasPrefix(c.m.method, "tasks/"):
		p.noteTaskStatus(reply.result)
	case p.stateless && rawjson.Text(rawjson.Get(reply.result, "resultType")) == "task":
		p.addTask(c, j, reply.result)
	case c.params.Get("task") != nil:
		p.addTask(c, j, rawjson.Get(reply.result, "task"))
	}
	return reply
}

func (p *process) addTask(c *call, j *job, described rawjson.Value) {
	id, token := rawjson.Text(rawjson.Get(described, "taskId")), c.params.Get("_meta", "progressToken")
	if id == "" || len(id) > maxNameBytes || len(token) > maxNameBytes {
		return
	}
	p.mu.Lock()
	p.Tasks = slices.DeleteFunc(p.Tasks, func(t task) bool { return t.ID == id })
	p.Tasks = append(p.Tasks[max(0, len(p.Tasks)+1-maxTasks):], task{ID: id, Session: c.session.name, Token: j.token, ClientToken: string(token)})
	p.mu.Unlock()
	p.noteTaskStatus(described)
}

// noteTaskStatus takes anything that may hold a task's id and status.
func (p *process) noteTaskStatus(described rawjson.Value) {
	if p.owner != nil {
		return
	}
	id, status := rawjson.Text(rawjson.Get(described, "taskId")), rawjson.Text(rawjson.Get(described, "status"))
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.Tasks, func(t task) bool { return t.ID == id }); i >= 0 {
		if p.Tasks[i].RunsUntil = time.Now().Add(taskRuns); status == "completed" || status == "failed" || status == "cancelled" {
			p.Tasks[i].RunsUntil = time.Time{}
		}
	}
}
