package visit

import "github.com/gofiber/fiber/v2"

// Handler answers a visit or, as a guard, passes it on with Next.
type Handler func(*Visit) error

// routed is the part of Fiber's context that works behind the bridge: the route, the URL and the reply.
type routed interface {
	Next() error
	Route() *fiber.Route
	Path(override ...string) string
	Params(name string, otherwise ...string) string
	ParamsInt(name string, otherwise ...int) (int, error)
	Query(name string, otherwise ...string) string
	QueryInt(name string, otherwise ...int) int
	Status(status int) *fiber.Ctx
	Type(extension string, charset ...string) *fiber.Ctx
	Set(header, value string)
	Location(path string)
	JSON(value any, mediaType ...string) error
}

func visitOf(c *fiber.Ctx) *Visit {
	v := c.Locals(visitKey{}).(*Visit)
	v.ctx, v.routed = c, c
	return v
}

// NewApp returns an app with no routes, and the router that adds them.
func NewApp() (*fiber.App, Router) {
	app := fiber.New(fiber.Config{
		// Without this, strings from a request alias buffers that are used again.
		Immutable:     true,
		CaseSensitive: true,
		ErrorHandler:  func(c *fiber.Ctx, err error) error { return fail(visitOf(c), err) },
	})
	return app, Router{app}
}

// Router adds routes to an app. A guard applies only to the routes that are added after it.
type Router struct{ on fiber.Router }

func adapt(handlers []Handler) (adapted []fiber.Handler) {
	for _, handle := range handlers {
		adapted = append(adapted, func(c *fiber.Ctx) error { return handle(visitOf(c)) })
	}
	return adapted
}

// Group puts guards before every path under a prefix, and returns the router for those paths.
func (r Router) Group(prefix string, guards ...Handler) Router {
	return Router{r.on.Group(prefix, adapt(guards)...)}
}

// Get adds a route for GET and HEAD.
func (r Router) Get(path string, handlers ...Handler) { r.on.Get(path, adapt(handlers)...) }

// Post adds a route for POST.
func (r Router) Post(path string, handlers ...Handler) { r.on.Post(path, adapt(handlers)...) }

// Put adds a route for PUT.
func (r Router) Put(path string, handlers ...Handler) { r.on.Put(path, adapt(handlers)...) }

// Patch adds a route for PATCH.
func (r Router) Patch(path string, handlers ...Handler) { r.on.Patch(path, adapt(handlers)...) }

// Delete adds a route for DELETE.
func (r Router) Delete(path string, handlers ...Handler) { r.on.Delete(path, adapt(handlers)...) }
