package web

import (
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/gofiber/fiber/v2"
	"github.com/valyala/fasthttp"

	"bulkhead/tenants"
	"bulkhead/views"
)

// bridge runs Fiber behind net/http. Fiber's own adaptor reads the whole body
// before any handler, with no limit, and loses the context, TLS and repeated
// headers. This one gives Fiber only the method and the URL to route on;
// handlers find the real request in their visit.
type bridge struct{ serve fasthttp.RequestHandler }

// visit is one request, and what the guards have learned about it.
type visit struct {
	*http.Request
	writer http.ResponseWriter
	// afterReply runs once the reply is written.
	afterReply []func()

	// stream, if set, writes the body in place of Fiber, which would buffer it.
	stream func(io.Writer) error

	// received is the body's url.Values or bytes, for recordChanges. A handler may
	// add a sentence, or say that there is nothing to record.
	received       any
	changeDetail   string
	changesNothing bool

	// key is set by requireAdminKey.
	key tenants.Key
	// person is set by requirePerson.
	person tenants.Person
	// frame gains the tenant from requireMember or requireAdminKey.
	frame views.Frame
}

type visitKey struct{}

func visitOf(c *fiber.Ctx) *visit { return c.Locals(visitKey{}).(*visit) }

func (v *visit) tenantID() string { return v.frame.Tenant.ID }

func (v *visit) fromHTMX() bool { return v.Header.Get("HX-Request") == "true" }

func (b bridge) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var call fasthttp.RequestCtx
	call.Init(&fasthttp.Request{}, nil, nil)
	call.Request.Header.SetMethod(r.Method)
	call.Request.Header.SetHost(r.Host)
	call.Request.SetRequestURI(r.URL.RequestURI())
	call.Response.Header.SetNoDefaultContentType(true)
	v := &visit{Request: r, writer: w}
	call.SetUserValue(visitKey{}, v)
	defer func() {
		for _, finish := range v.afterReply {
			finish()
		}
	}()

	b.serve(&call)

	for name, value := range call.Response.Header.All() {
		w.Header().Add(string(name), string(value))
	}
	body := call.Response.Body()
	if len(body) > 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	w.WriteHeader(call.Response.StatusCode())
	_, _ = w.Write(body) // A failed write means that the caller has left.
	if v.stream != nil && r.Method != http.MethodHead && v.stream(impatient{w}) != nil {
		panic(http.ErrAbortHandler) // Or a part would pass for the whole.
	}
}

// impatient gives up on a caller that stops reading.
type impatient struct{ http.ResponseWriter }

func (w impatient) Write(p []byte) (int, error) {
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(bodyTimeout))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	return w.ResponseWriter.Write(p)
}
