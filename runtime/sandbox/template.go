package sandbox

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"
)

// Template is a server as the runtime sees it. Equal templates of one tenant
// share a snapshot.
type Template struct {
	// Layers are IDs, lowest first, above the base image.
	Layers  []string `json:"layers"`
	Limits  Limits   `json:"limits"`
	Process Process  `json:"process"`
	Runtime Runtime  `json:"runtime"`
	// OwnRoot leaves the base image out, for the layer of an OCI image.
	OwnRoot bool `json:"own_root,omitempty"`
	// BeforeStart takes the snapshot before the server starts, so that each copy
	// starts its own. A server whose random draws can't be noticed gets this anyway.
	BeforeStart bool `json:"before_start"`
	// Owner names the rules that its bake and its copies follow.
	Owner string `json:"owner,omitempty"`
	// Trust is certificates in PEM that the server trusts beside the image's.
	Trust string `json:"trust,omitempty"`
	// Exposed names the secrets that each copy gets between its restore and its
	// start. Any implies BeforeStart.
	Exposed []Exposure `json:"exposed,omitempty"`
	// Port is where the server speaks on the guest's loopback, if not on stdio.
	Port uint16 `json:"port,omitempty"`
	// DataMB, if set, is the size at which its data folders are made.
	// It implies BeforeStart, and a pool with no spares.
	DataMB int `json:"data_mb,omitempty"`
	// StartSeconds, if set, is how long its server may take to start.
	StartSeconds int `json:"start_seconds,omitempty"`
	// Mounts are in a layer of their own.
	Mounts []Mount `json:"mounts,omitempty"`
	// Bare has no server: its copies are machines to run commands in, which can be
	// saved and forked.
	Bare bool `json:"bare,omitempty"`
	// PerCall is set for a Wasm server whose sandboxes end with their one call.
	PerCall bool `json:"per_call,omitempty"`
	// Driver names the one that runs it, or is empty for the worker's default. It crosses the node API by itself.
	Driver string `json:"-"`
	// Rehearsal is lines that the server of each spare is sent, and answers with one each.
	// The snapshot doesn't depend on it.
	Rehearsal []string `json:"-"`
}

// StartLimit is how long its server may take to start, where the operator's limit is usual.
func (t Template) StartLimit(usual time.Duration) time.Duration {
	return cmp.Or(time.Duration(t.StartSeconds)*time.Second, usual)
}

// Baked says when a template's snapshot was taken.
type Baked struct {
	BeforeStart bool `json:"before_start"`
	// Why, if the template didn't ask for that, completes "The snapshot was taken
	// before the server had finished starting, because …".
	Why string `json:"why,omitempty"`
	// Direct, with BeforeStart, says that each copy starts its server on the machine's own socket.
	Direct bool `json:"direct,omitempty"`
}

// Partway reports whether each copy has the rest of its server's start to do.
func (b Baked) Partway() bool { return !b.BeforeStart && b.Why != "" }

// Equal reports whether two templates have the same snapshot on one driver.
func (t Template) Equal(other Template) bool {
	ours, _ := json.Marshal(t) // Plain data.
	theirs, _ := json.Marshal(other)
	return bytes.Equal(ours, theirs)
}

// The bundles of trusted certificates in a guest: all of them, and those that Bulkhead added.
const (
	SystemBundle = "/etc/ssl/certs/ca-certificates.crt"
	ExtraBundle  = "/etc/ssl/certs/bulkhead.pem"
)

// trustEnv points the clients that bring their own roots to the bundles.
var trustEnv = map[string]string{
	"NODE_EXTRA_CA_CERTS": ExtraBundle, "DENO_CERT": ExtraBundle,
	"SSL_CERT_FILE": SystemBundle, "REQUESTS_CA_BUNDLE": SystemBundle, "CURL_CA_BUNDLE": SystemBundle, "GIT_SSL_CAINFO": SystemBundle,
	"AWS_CA_BUNDLE": SystemBundle, "HTTPLIB2_CA_CERTS": SystemBundle, "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": SystemBundle,
}

// impatientEnv is for a host that is blocked. npm retries any failure to connect, by default for 70 seconds a request.
var impatientEnv = map[string]string{"npm_config_fetch_retry_mintimeout": "250", "npm_config_fetch_retry_maxtimeout": "1000"}

// Server is the template's process, with the variables that a sandbox and its Trust need.
func (t Template) Server() Process {
	process := t.Process
	process.Argv, process.Env = slices.Clone(process.Argv), map[string]string{}
	if t.Runtime != Wasm {
		maps.Copy(process.Env, impatientEnv)
	}
	if t.Trust != "" && t.Runtime != Wasm {
		maps.Copy(process.Env, trustEnv)
	}
	maps.Copy(process.Env, t.Process.Env)
	return process
}
