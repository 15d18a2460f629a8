package policy

// Template is a ready-made rule. Those with an example server or folder need editing.
type Template struct {
	Title string `json:"title"`
	Rule  Rule   `json:"rule"`
}

// These name every argument in which the catalog's servers for files and for the web take a path or a URL.
const (
	outsideFolder = `server == "filesystem" &&
([?args.?path, ?args.?source, ?args.?destination] + args.?paths.orValue([]))
  .exists(path, !pathUnder(path, "/data"))`
	outsideDomain = `([?args.?url, ?args.?webhook, ?args.?webhookUrl] + args.?urls.orValue([]) +
 (tool == "firecrawl_monitor_create" ? [?args.?page] + args.?pages.orValue([]) : []))
  .exists(url, !hostUnder(urlHost(url), "example.com"))`
)

// Templates must not be changed.
var Templates = []Template{
	{"Ask before any tool that is not confirmed read-only", Rule{"not-read-only", "!confirmed_read_only", Approve, ""}},
	{"Ask before any tool that runs shell commands or code", Rule{"runs-code", "runs_code", Approve, ""}},
	{"After private data, keep the session off the internet", Rule{"private-data", "session_read_private && reaches_internet && !server_private", Deny, ToEverything}},
	{"After private data, ask before the key reaches the internet", Rule{"private-data-by-key", "key_read_private && reaches_internet && !server_private", Approve, ToEverything}},
	{"Keep paths inside a folder", Rule{"outside-folder", outsideFolder, Deny, ""}},
	{"Keep URLs inside a domain", Rule{"outside-domain", outsideDomain, Deny, ""}},
	{"Deny tools that their servers call destructive", Rule{"destructive", "has(annotations.destructiveHint) && annotations.destructiveHint", Deny, ""}},
	{"Let one key through", Rule{"trusted-key", `principal.id == "the ID of the key"`, Allow, ""}},
	{"Deny all that no earlier rule allows", Rule{"default-deny", "true", Deny, ToEverything}},
}
