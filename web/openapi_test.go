package web

import (
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"bulkhead/alert"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/calls"
	"bulkhead/catalog"
	"bulkhead/catalog/draft"
	"bulkhead/guardrail"
	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
	"bulkhead/policy"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/sandboxes/templates"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/servers/build"
	"bulkhead/servers/hostfolders"
	"bulkhead/servers/inventory"
	"bulkhead/servers/provenance"
	"bulkhead/servers/published"
	"bulkhead/servers/spec"
	"bulkhead/servers/traffic"
	"bulkhead/tenants"
	"bulkhead/toolsets"
	"bulkhead/views"
	rest "bulkhead/web/api"
	operatorapi "bulkhead/web/operator"
	"bulkhead/web/site"
)

type document struct {
	// A path's item also holds "parameters", which is not an operation.
	Paths      map[string]map[string]json.RawMessage
	Components struct{ Schemas map[string]*jsonschema.Schema }
}

var described = sync.OnceValue(func() (doc document) {
	text := strings.ReplaceAll(string(rest.OpenAPI), "#/components/schemas/", "#/$defs/")
	if err := json.Unmarshal([]byte(text), &doc); err != nil {
		panic(err)
	}
	return doc
})

var parameter = regexp.MustCompile(`:\w+|\{\w+\}`)

// realRoutes returns "METHOD /path" for each route under prefix.
func realRoutes(prefix string) (routes []string) {
	for _, route := range newApp(site.Config{Servers: &servers.Service{}}).GetRoutes(true) {
		if route.Method != http.MethodHead && strings.HasPrefix(route.Path, prefix) {
			routes = append(routes, route.Method+" "+route.Path)
		}
	}
	return routes
}

func TestOpenAPIHasExactlyTheRealRoutes(t *testing.T) {
	var documented, served []string
	for path, item := range inorder.Map(described().Paths) {
		for method := range inorder.Map(item) {
			if method != "parameters" {
				documented = append(documented, strings.ToUpper(method)+" "+parameter.ReplaceAllString(path, "*"))
			}
		}
	}
	for _, route := range slices.Concat(realRoutes("/api/"), realRoutes("/healthz"), realRoutes("/readyz")) {
		served = append(served, parameter.ReplaceAllString(route, "*"))
	}
	slices.Sort(documented)
	slices.Sort(served)
	if !slices.Equal(documented, served) {
		t.Errorf("documented: %q\nserved: %q", documented, served)
	}
}

func TestOpenAPIHasExactlyTheRealFields(t *testing.T) {
	for name, value := range inorder.Map(map[string]any{
		"Server": rest.ServerReply{}, "Definition": spec.Definition{}, "Source": spec.Source{}, "PoolSize": spec.Pool{},
		"Limits": sandbox.Limits{}, "Timeouts": spec.Timeouts{}, "Tool": build.Tool{}, "Dependency": servers.Package{},
		"BuildLog": build.LogChunk{}, "Pool": servers.PoolStatus{}, "Sandbox": sandboxes.Record{}, "Key": rest.KeyReply{}, "Problem": fault.Problem{},
		"Transport": spec.Transport{}, "Data": spec.Data{}, "Egress": spec.Egress{}, "SecretBinding": spec.Binding{}, "EgressEvent": traffic.Total{},
		"AuditRecord": audit.Record{}, "AuditSettings": rest.AuditSettings{}, "Alert": alert.Item{}, "Webhook": alert.Webhook{},
		"Connection": rest.ConnectionReply{}, "Erasure": rest.Erasure{},
		"Toolset": rest.ToolsetReply{}, "ToolsetRequest": toolsets.Spec{}, "ToolOverride": toolsets.Override{},
		"Provenance": provenance.Record{}, "Sighting": inventory.Sighting{}, "Unhosted": inventory.Unhosted{},
		"CallDetails": calls.Detail{}, "ToolTotals": audit.ToolTotals{},
		"PublishedServer": servers.Publication{}, "PublicationState": servers.PublicationState{}, "Stage": servers.Stage{}, "OfferedServer": servers.Offered{}, "PublishedUser": published.User{}, "ServerRequest": published.Request{}, "TenantSecret": published.TenantSecret{},
		"Guardrails":  guardrail.View{},
		"OperatorKey": operatorapi.KeyReply{}, "OperatorTenant": operatorapi.TenantReply{}, "OperatorPlan": billing.Plan{}, "OperatorGuardrails": guardrail.State{}, "TenantGuardrails": guardrail.Grants{},
		"TenantUsage": operatorapi.UsageReply{}, "Upgrade": operatorapi.UpgradeReply{},
		"CatalogEntry": catalog.Entry{}, "Field": draft.Field{}, "Answers": draft.Answers{},
		"Change": servers.Change{}, "Version": servers.Version{}, "VersionDiff": servers.VersionDiff{},
		"Policy": rest.PolicyReply{}, "PolicyMatch": policy.Entry{}, "Rule": policy.Rule{}, "DataRule": policy.DataRule{}, "RateLimit": policy.RateLimit{}, "Replay": policy.Replay{},
		"ReplayChange": policy.Change{}, "ReadOnlyTool": policy.Tool{}, "Approval": rest.ApprovalReply{}, "Token": rest.TokenReply{}, "Member": tenants.Member{},
		"APISandbox": ondemand.Sandbox{}, "SandboxRequest": ondemand.Spec{}, "SandboxEgress": ondemand.Egress{}, "Snapshot": ondemand.Snapshot{},
		"Command": rest.ExecRequest{}, "CommandResult": rest.ExecReply{}, "File": ondemand.File{}, "ForkRequest": ondemand.ForkSpec{},
		"Process": ondemand.Process{}, "ProcessRequest": ondemand.ProcessSpec{}, "ProcessInput": rest.ProcessInput{}, "Preview": rest.PreviewReply{}, "TemplateRequest": templates.Definition{}, "Template": templates.Template{},
		"Usage": billing.Report{}, "UsageShare": billing.Share{}, "InvoiceLine": billing.Line{}, "Invoice": billing.Invoice{}, "Plan": rest.PlanReply{}, "Budget": billing.Budget{}, "BrowserAccess": rest.BrowserAccess{},
		"CallerUsage": billing.CallerUsage{}, "CallerBudget": billing.CallerBudget{}, "Audience": tenants.Audience{}, "IssuedToken": tenants.IssuedToken{},
		"Build": spec.Build{}, "PrivateRegistry": spec.Registry{}, "Mount": spec.Mount{}, "Repository": spec.Repository{}, "HostFolder": hostfolders.HostFolder{},
		"PreviewLink": tenants.PreviewLink{}, "DataFolder": views.DataFolder{}, "Secret": rest.SecretReply{}, "SecretRequest": secrets.Spec{}, "OAuthGrant": secrets.OAuth{},
	}) {
		var fields []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous && field.IsExported() && tag != "-" {
				fields = append(fields, tag)
			}
		}
		slices.Sort(fields)
		if documented := slices.Sorted(maps.Keys(described().Components.Schemas[name].Properties)); !slices.Equal(documented, fields) {
			t.Errorf("%s\ndocumented: %q\nreal: %q", name, documented, fields)
		}
	}
}

// checkAgainstOpenAPI validates every API reply that any test gets.
func checkAgainstOpenAPI(r reply, request *http.Request) {
	r.t.Helper()
	schema := &jsonschema.Schema{Ref: "#/$defs/Problem"}
	if r.Code >= http.StatusBadRequest {
		if got := r.Header().Get("Content-Type"); got != fault.ProblemType {
			r.t.Fatalf("%s: an error of type %q", r.request, got)
		}
	} else {
		var operation struct {
			Responses map[string]struct {
				Content map[string]struct{ Schema *jsonschema.Schema }
			}
		}
		for path, item := range inorder.Map(described().Paths) {
			if regexp.MustCompile("^" + parameter.ReplaceAllString(path, "[^/]+") + "$").MatchString(request.URL.EscapedPath()) {
				must(r.t, json.Unmarshal(item[strings.ToLower(request.Method)], &operation))
			}
		}
		response, ok := operation.Responses[strconv.Itoa(r.Code)]
		mediaType, _, _ := strings.Cut(r.Header().Get("Content-Type"), ";")
		if _, documented := response.Content[mediaType]; documented && mediaType != "application/json" {
			return
		}
		if schema = response.Content["application/json"].Schema; !ok || (schema == nil) != (r.Body.Len() == 0) {
			r.t.Fatalf("%s: status %d with %d bytes is not documented", r.request, r.Code, r.Body.Len())
		}
		if schema == nil {
			return
		}
	}
	schema.Defs = described().Components.Schemas
	resolved, err := schema.Resolve(nil)
	must(r.t, err)
	var body any
	r.into(&body)
	if err := resolved.Validate(body); err != nil {
		r.t.Fatalf("%s: %v", r.request, err)
	}
}
