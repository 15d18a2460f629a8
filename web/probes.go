package web

import (
	"context"
	"fmt"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/static"
	"bulkhead/web/visit"
)

const readyTimeout = 5 * time.Second

type probes struct {
	driver func() (name, reason string)
	ready  func(context.Context) error
}

func (h probes) health(v *visit.Visit) error {
	driver, _ := h.driver()
	return v.JSON(fiber.Map{"status": "ok", "driver": driver})
}

func (h probes) readiness(v *visit.Visit) error {
	ctx, cancel := context.WithTimeout(v.Context(), readyTimeout)
	defer cancel()
	err := h.ready(ctx)
	if err == nil {
		return h.health(v)
	}
	if fault.Is(err, fault.Internal) {
		v.Log.Warn("not ready", "error", err)
		return fault.New(fault.Unavailable, "not_ready", "Bulkhead can't serve right now. The operator's log has the cause.")
	}
	return fault.New(fault.Unavailable, "not_ready", "%s", fault.From(err).Message)
}

func serveAsset(v *visit.Visit) error {
	name := v.Params("*")
	content, err := static.Files.ReadFile(name)
	if err != nil {
		return fiber.ErrNotFound
	}
	if v.Query("v") == static.Version() {
		v.Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	return v.Type(path.Ext(name)).Send(content)
}

// popUpPaths start the addresses that a person passes while they connect a client or a credential.
var popUpPaths = []string{"/oauth/authorize", "/sign-in", "/sign-up", "/connect/"}

func securityHeaders(v *visit.Visit) error {
	v.Set("Content-Security-Policy", visit.ContentSecurityPolicy)
	v.Set("X-Content-Type-Options", "nosniff")
	// One reply with this header, even a redirect, would cut a pop-up off from the client that waits for it.
	if !slices.ContainsFunc(popUpPaths, func(prefix string) bool { return strings.HasPrefix(v.URL.Path, prefix) }) {
		v.Set("Cross-Origin-Opener-Policy", "same-origin")
	}
	v.Set("Cross-Origin-Resource-Policy", "same-origin")
	// Under "no-referrer", browsers would send "Origin: null" with our own forms.
	v.Set("Referrer-Policy", "same-origin")
	v.Set("Cache-Control", "no-store")
	return v.Next()
}

func recoverPanics(v *visit.Visit) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return v.Next()
}
