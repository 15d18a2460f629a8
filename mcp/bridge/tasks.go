package bridge

import (
	"bulkhead/internal/rawjson"
	"bulkhead/mcp/jsonrpc"
)

// The eras' tasks are different things, so neither is translated. Nor does any outlive its sandbox.

const tasksExtension = "io.modelcontextprotocol/tasks"

func (s Server) hasTasksFor(c Client) bool { return s.Era == c.Era && !s.oneRequest }

// Offers returns those of the server's capabilities that a client can use.
func (s Server) Offers(c Client, capabilities rawjson.Object) rawjson.Object {
	if s.hasTasksFor(c) {
		return capabilities
	}
	return withoutTasks(capabilities)
}

// AddTasks adds to the capabilities of a URL that many servers share the tasks that one declares.
func (s Server) AddTasks(c Client, declared rawjson.Value, shared rawjson.Object) rawjson.Object {
	switch {
	case !s.hasTasksFor(c):
	case !s.Era.stateless && rawjson.Get(declared, "tasks", "requests", "tools") != nil:
		return shared.Set(rawjson.Value(`{"cancel":{},"requests":{"tools":{"call":{}}}}`), "tasks")
	case s.Era.stateless && rawjson.Get(declared, "extensions", tasksExtension) != nil:
		return shared.Set(jsonrpc.Empty, "extensions", tasksExtension)
	}
	return shared
}

// TaskBegun returns the description of the task that a request began, or nil.
func (s Server) TaskBegun(params rawjson.Object, result rawjson.Value) rawjson.Value {
	switch {
	case s.Era.stateless && rawjson.Text(rawjson.Get(result, "resultType")) == "task":
		return result
	case params.Get("task") != nil:
		return rawjson.Get(result, "task")
	}
	return nil
}

// withoutTasks removes both eras' tasks from a client's or a server's capabilities.
func withoutTasks(capabilities rawjson.Object) rawjson.Object {
	if extensions := rawjson.Parse(capabilities.Get("extensions")); extensions.Get(tasksExtension) != nil {
		capabilities = capabilities.Set(extensions.Without(tasksExtension).Value(), "extensions")
	}
	return capabilities.Without("tasks")
}
