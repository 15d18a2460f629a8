// Package visit is one request to the main host: its body, who sent it, and its reply. It reads a
// body only when a handler asks, up to that handler's limit and within a budget of memory that
// tenants share. A caller is told only a fault's message, and any other cause is logged.
package visit

import (
	"cmp"
	"log/slog"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/gofiber/fiber/v2"
	"github.com/valyala/fasthttp"

	"bulkhead/internal/fault"
	"bulkhead/internal/shard"
	"bulkhead/tenants"
	"bulkhead/views"
)

// bridge runs Fiber behind net/http. Fiber's own adaptor reads the whole body
// before any handler, with no limit, and loses the context, TLS and repeated
// headers. This one gives Fiber only the method and the URL to route on;
// handlers find the real request in their visit.
type bridge struct {
	Settings
	serve              fasthttp.RequestHandler
	memory             memory
	uploads, downloads *budget
	// editLocks holds a *sync.Mutex for each tenant.
	editLocks sync.Map
}

// Settings are what every visit knows of the installation.
type Settings struct {
	// Domain is the parent of servers' host names.
	Domain string
	// HTTPS says that a proxy in front ends TLS for every request.
	HTTPS bool
	// Shard has the tenants that are served here.
	Shard shard.Shard
	Log   *slog.Logger
}

// Serve returns a handler for an app from NewApp.
func Serve(app *fiber.App, settings Settings) http.Handler {
	return &bridge{Settings: settings, serve: app.Handler(), memory: newMemory(), uploads: newTransferSlots(), downloads: newTransferSlots()}
}

// Visit is one request, and what the guards have learned about it.
type Visit struct {
	*http.Request
	routed
	Domain string
	Log    *slog.Logger

	bridge *bridge
	ctx    *fiber.Ctx
	Writer http.ResponseWriter
	// StoredCost is set by LoadsFiles, and Parsed gives back what Reserve took.
	StoredCost int64
	Parsed     func()
	// afterHandler runs once the reply is made, and afterReply once it is written.
	afterHandler, afterReply []func()

	reply *fasthttp.Response
	// rendered says that the reply is a page, and refusal is what a failed request's page says.
	rendered bool
	refusal  string

	// streamed says that the reply has begun to leave, past Fiber.
	Streamed bool

	// received is the body's url.Values or bytes, for Record. A handler may
	// add a sentence, or say that there is nothing to record.
	Received       any
	ChangeDetail   string
	ChangesNothing bool
	// ReadsData puts a GET on record too.
	ReadsData bool

	// key is set by RequireAdminKey.
	Key tenants.Key
	// OperatorKey is set by RequireOperatorKey, and by RequireAdminKey if Key stands for one.
	OperatorKey tenants.OperatorKey
	// grant is set by RequireScope.
	Grant *tenants.Grant
	// person is set by Require.
	Person tenants.Person
	// frame gains the tenant from RequireMember or RequireAdminKey.
	Frame views.Frame
}

type visitKey struct{}

// TenantID is "" until a guard has found the tenant.
func (v *Visit) TenantID() string { return v.Frame.Tenant.ID }

// Enter makes a tenant the visit's, unless another front of a cluster has it.
func (v *Visit) Enter(tenant tenants.Tenant) error {
	if !v.bridge.Shard.Has(tenant.ID) {
		return tenants.ErrElsewhere
	}
	v.Frame.Tenant = tenant
	return nil
}

// FromHTMX reports whether a page's script sent the request.
func (v *Visit) FromHTMX() bool { return v.Header.Get("HX-Request") == "true" }

func (b *bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if tooLong(r.URL) {
		fault.Write(w, fault.New(fault.TooLarge, "too_large", "An address may have at most %d KiB and %d parameters.", maxQueryBytes>>10, maxQueryBytes/bytesPerField))
		return
	}
	v := b.newVisit(w, r, views.Frame{})
	defer func() {
		for _, finish := range v.afterReply {
			finish()
		}
	}()
	if v.reply = b.handle(v); v.Streamed {
		if v.reply.StatusCode() >= http.StatusBadRequest {
			panic(http.ErrAbortHandler) // Or a part would pass for the whole.
		}
		return
	}
	if v.refusal != "" {
		b.showInPlace(v)
	}
	body := v.reply.Body()
	if len(body) > 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	writeHead(w, v.reply)
	_, _ = w.Write(body) // A failed write means that the caller has left.
}

func tooLong(address *url.URL) bool {
	return len(address.RawQuery)+len(address.Path) > maxQueryBytes || checkFields([]byte(address.RawQuery), maxQueryBytes) != nil
}

func (b *bridge) newVisit(w http.ResponseWriter, r *http.Request, frame views.Frame) *Visit {
	if frame.Clustered = b.Shard != ""; r.Method == http.MethodGet {
		frame.Live = r.URL.RequestURI()
	}
	return &Visit{Request: r, Domain: b.Domain, Log: b.Log, bridge: b, Writer: w, Parsed: func() {}, Frame: frame}
}

// handle runs a visit's guards and its handler.
func (b *bridge) handle(v *Visit) *fasthttp.Response {
	var call fasthttp.RequestCtx
	call.Init(&fasthttp.Request{}, nil, nil)
	call.Request.Header.SetMethod(v.Method)
	call.Request.Header.SetHost(v.Host)
	call.Request.SetRequestURI(v.URL.RequestURI())
	call.Response.Header.SetNoDefaultContentType(true)
	call.SetUserValue(visitKey{}, v)
	defer func() {
		v.Received = nil
		v.Parsed()
		for _, finish := range v.afterHandler {
			finish()
		}
	}()
	b.serve(&call)
	return &call.Response
}

func writeHead(w http.ResponseWriter, response *fasthttp.Response) {
	for name, value := range response.Header.All() {
		w.Header().Add(string(name), string(value))
	}
	w.WriteHeader(response.StatusCode())
}

// Stream is a body that Fiber would buffer. Its head leaves with the first write, so a
// handler can fail as usual until then. A later failure cuts the connection.
type Stream struct {
	Visit     *Visit
	MediaType string
	// filename makes it an attachment.
	Filename string
}

func (s Stream) Write(p []byte) (int, error) {
	v := s.Visit
	if !v.Streamed {
		if v.Set("Content-Type", s.MediaType); s.Filename != "" {
			v.Set("Content-Disposition", cmp.Or(mime.FormatMediaType("attachment", map[string]string{"filename": s.Filename}), "attachment"))
		}
		writeHead(v.Writer, v.ctx.Response())
		v.Streamed = true
	}
	// It gives up on a caller that stops reading.
	control := http.NewResponseController(v.Writer)
	_ = control.SetWriteDeadline(time.Now().Add(bodyTimeout))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	n, err := v.Writer.Write(p)
	return n, cmp.Or(err, control.Flush())
}

// End sends the head of a stream that had no bytes, unless it failed.
func (s Stream) End(err error) error {
	if err == nil {
		_, err = s.Write(nil)
	}
	return err
}

// LockEdits keeps a tenant's other edits from coming between a read and its write. The
// request's body must have arrived.
func (v *Visit) LockEdits() (unlock func()) {
	lock, _ := v.bridge.editLocks.LoadOrStore(v.TenantID(), new(sync.Mutex))
	lock.(*sync.Mutex).Lock()
	return lock.(*sync.Mutex).Unlock
}
