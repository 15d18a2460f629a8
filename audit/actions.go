package audit

// actions lists what people call each change, with the routes and commands that make it, and each
// kind of call but a tool's. A record keeps its route for good, so one that is no longer served
// stays here. A test in web fails on a route that is missing.
var actions = byMethod(map[string][]string{
	"Read the resource":                       {"resources/read"},
	"Got the prompt":                          {"prompts/get"},
	"Subscribed to the resource":              {"resources/subscribe"},
	"Unsubscribed from a resource":            {"resources/unsubscribe"},
	"Asked for completions in":                {"completion/complete"},
	"Ran a command":                           {"sandbox/exec"},
	"Used a terminal":                         {"sandbox/terminal"},
	"Tried to connect":                        {""},
	"Added a server":                          {"POST /servers", "POST /new-server", "POST /add-server"},
	"Added a server from the catalog":         {"POST /catalog/:entry/install", "POST /catalog/:entry"},
	"Reported a computer's servers":           {"POST /computers"},
	"Imported servers":                        {"POST /imports", "POST /import"},
	"Changed a server's settings":             {"PATCH /servers/:server", "POST /servers/:server/settings"},
	"Rebuilt a server":                        {"POST /servers/:server/rebuild"},
	"Rolled a server back":                    {"POST /servers/:server/versions/:version/rollback"},
	"Accepted a server's changes":             {"POST /servers/:server/accept"},
	"Dismissed a server's changes":            {"POST /servers/:server/dismiss"},
	"Deleted a server":                        {"DELETE /servers/:server", "POST /servers/:server/delete"},
	"Stopped a server's sandbox":              {"DELETE /servers/:server/sandboxes/:id", "POST /servers/:server/sandboxes/:id/stop"},
	"Changed a server's egress rules":         {"POST /servers/:server/network"},
	"Allowed a host":                          {"POST /servers/:server/allow"},
	"Resized a pool":                          {"POST /pools/:server"},
	"Opened the Playground":                   {"POST /servers/:server/playground"},
	"Downloaded a data folder":                {"GET /servers/:server/data"},
	"Uploaded a data folder":                  {"PUT /servers/:server/data", "POST /servers/:server/data"},
	"Moved a data folder":                     {"POST /servers/:server/data/move"},
	"Wiped data folders":                      {"DELETE /servers/:server/data", "POST /servers/:server/wipe"},
	"Saved a toolset":                         {"PUT /toolsets/:name", "POST /new-toolset", "POST /toolsets/:name/edit", "POST /toolsets/:name/tool"},
	"Deleted a toolset":                       {"DELETE /toolsets/:name", "POST /toolsets/:name/delete"},
	"Saved a secret":                          {"PUT /secrets/:name", "POST /secret"},
	"Connected a credential":                  {"PUT /secrets/:name/subjects/:subject", "POST /connect/:tenant/:secret", "GET /connect/:tenant/:secret/callback"},
	"Disconnected a credential":               {"DELETE /secrets/:name/subjects/:subject", "POST /connect/:tenant/:secret/disconnect"},
	"Erased a subject":                        {"DELETE /subjects/:subject"},
	"Deleted a secret":                        {"DELETE /secrets/:name", "POST /secrets/:name/delete"},
	"Created a key":                           {"POST /keys", "POST /new-key"},
	"Edited a key":                            {"PATCH /keys/:id", "POST /keys/:id/edit"},
	"Rotated a key":                           {"POST /keys/:id/rotate"},
	"Revoked a token":                         {"DELETE /tokens/:id", "POST /keys/:id/tokens/:token_id/revoke"},
	"Revoked a key":                           {"DELETE /keys/:id", "POST /keys/:id/revoke"},
	"Created a token":                         {"POST /tokens"},
	"Connected an application":                {"POST /oauth/authorize"},
	"Disconnected an application":             {"POST /account/connections/:id/revoke"},
	"Saved the policy":                        {"PUT /policy"},
	"Saved the rules":                         {"POST /policy"},
	"Saved the data rules":                    {"POST /policy/data"},
	"Saved the rate limits":                   {"POST /policy/limits"},
	"Confirmed read-only tools":               {"POST /policy/read-only"},
	"Restored a version of the policy":        {"POST /policy/versions/:version/restore"},
	"Approved a call":                         {"POST /approvals/:approval/approve"},
	"Rejected a call":                         {"POST /approvals/:approval/reject"},
	"Changed how long audit records are kept": {"PUT /audit/settings", "POST /audit/retention"},
	"Saved the webhook":                       {"PUT /webhook", "POST /webhook"},
	"Deleted the webhook":                     {"DELETE /webhook", "POST /webhook/delete"},
	"Saved the browser origins":               {"PUT /browser-access", "POST /browser-access"},
	"Saved the budget":                        {"PUT /budget", "POST /budget"},
	"Saved a caller's budget":                 {"PUT /budgets", "POST /budgets"},
	"Deleted a caller's budget":               {"DELETE /budgets", "POST /budgets/delete"},
	"Began a subscription":                    {"POST /checkout/:plan"},
	"Switched the subscription's plan":        {"POST /subscription/:plan"},
	"Opened the billing portal":               {"POST /portal"},
	"Created a sandbox":                       {"POST /sandboxes", "POST /new-sandbox"},
	"Killed a sandbox":                        {"DELETE /sandboxes/:id", "POST /sandboxes/:id/kill"},
	"Extended a sandbox's time":               {"POST /sandboxes/:id/extend"},
	"Paused a sandbox":                        {"POST /sandboxes/:id/pause"},
	"Resumed a sandbox":                       {"POST /sandboxes/:id/resume"},
	"Forked a sandbox":                        {"POST /sandboxes/:id/fork"},
	"Changed a sandbox's egress rules":        {"PUT /sandboxes/:id/egress", "POST /sandboxes/:id/allow"},
	"Wrote a file in a sandbox":               {"PUT /sandboxes/:id/files", "POST /sandboxes/:id/file"},
	"Deleted a file in a sandbox":             {"DELETE /sandboxes/:id/files", "POST /sandboxes/:id/file/delete"},
	"Took a snapshot":                         {"POST /sandboxes/:id/snapshots"},
	"Deleted a snapshot":                      {"DELETE /snapshots/:id", "POST /snapshots/:id/delete"},
	"Signed a preview URL":                    {"POST /sandboxes/:id/preview", "POST /sandboxes/:id/preview/:port"},
	"Revoked a preview URL":                   {"DELETE /sandboxes/:id/previews/:link", "POST /sandboxes/:id/previews/:link/revoke"},
	"Revoked all of a sandbox's preview URLs": {"DELETE /sandboxes/:id/previews"},
	"Invited a person":                        {"POST /team/invite"},
	"Withdrew an invitation":                  {"POST /team/invitations/:id/withdraw"},
	"Joined the team":                         {"POST /join"},
	"Changed a person's role":                 {"POST /team/members/:id/role", "PUT /operator/tenants/:tenant/members/:email"},
	"Removed a person":                        {"POST /team/members/:id/remove", "DELETE /operator/tenants/:tenant/members/:email"},
	"Readmitted a person":                     {"POST /team/members/:id/readmit"},
	"Deactivated a person":                    {Deactivate},
	"Reactivated a person":                    {Reactivate},
	"Left the team":                           {"POST /team/leave"},
	"Changed a group's role":                  {"POST /team/groups", "PUT /operator/tenants/:tenant/groups/:group", "DELETE /operator/tenants/:tenant/groups/:group"},
	"Created the tenant":                      {"admin create-tenant", "POST /operator/tenants", "POST /new-tenant", "POST /sign-up", "POST /setup"},
	"Changed the tenant":                      {"PATCH /operator/tenants/:tenant"},
	"Deleted the tenant":                      {DeleteTenant},
	"Suspended the tenant":                    {"POST /operator/tenants/:tenant/suspend"},
	"Resumed the tenant":                      {"POST /operator/tenants/:tenant/resume"},
	"Put the tenant on a plan":                {"POST /operator/tenants/:tenant/plan", "admin plan assign"},
	"Blocked a package":                       {"POST /operator/block", "admin block", "PUT /operator/blocks/:package"},
	"Unblocked a package":                     {"POST /operator/unblock", "admin unblock", "DELETE /operator/blocks/:package"},
	"Published a server":                      {"POST /operator/servers", "POST /operator/publish"},
	"Changed a published server":              {"PATCH /operator/servers/:name", "POST /operator/servers/:name/offer", "POST /operator/servers/:name/upgrade"},
	"Withdrew a published server":             {"DELETE /operator/servers/:name", "POST /operator/servers/:name/withdraw"},
	"Rolled a published version out":          {"POST /operator/servers/:name/roll-out"},
	"Rolled a published version back":         {"POST /operator/servers/:name/roll-back"},
	"Asked for a server":                      {"POST /server-requests"},
	"Answered a request for a server":         {"POST /operator/server-requests/:id/answer"},
	"Prepared an upgrade":                     {"POST /operator/package/upgrade", "POST /operator/upgrades"},
	"Rolled an upgrade out":                   {"POST /operator/upgrades/:id/roll-out"},
	"Rolled an upgrade back":                  {"POST /operator/upgrades/:id/roll-back"},
	"Changed the tenant's guardrails":         {"POST /operator/guardrails/tenant", "PUT /operator/tenants/:tenant/guardrails"},
	"Gave up a worker with a data folder":     {"POST /operator/nodes/:volume/give-up"},
	"Opened private ranges":                   {"admin guardrails open"},
	"Closed private ranges":                   {"admin guardrails close"},
	"Switched the sandbox API":                {"admin guardrails sandbox-api"},
	"Approved a host folder":                  {"admin folders approve"},
	"Revoked a host folder":                   {"admin folders revoke"},
	"Let a sleeping sandbox wake":             {"admin runtimes allow"},
	"Recovered a sleeping sandbox's files":    {"admin runtimes recover"},
})

func byMethod(methods map[string][]string) map[string]string {
	words := map[string]string{}
	for action, list := range methods {
		for _, method := range list {
			words[method] = action
		}
	}
	return words
}

// Action says in words what a route, a command or an MCP method does. It is "" for one that is not known.
func Action(method string) string { return actions[method] }

func actionOf(r *Record) string {
	if r.Kind == Egress {
		return ""
	}
	return Action(r.Method)
}
