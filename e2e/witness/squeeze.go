package witness

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"bulkhead/e2e/instance"
	"bulkhead/sandboxes"
)

// grownMB is what each sandbox of a Squeeze takes, which with Node's own is most of its limit.
const grownMB = 180

// Squeeze opens n sessions of a server for each tenant, and has them all grow at once. Each must then still have all
// that it took. It also fails if none had to sleep, which means that the host had room for them all.
func Squeeze(ctx context.Context, server string, n int, tenants ...*instance.Tenant) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	var sessions []*instance.Light
	defer func() {
		for _, session := range sessions {
			err = errors.Join(err, session.Close(ctx))
		}
	}()
	for i := range n * len(tenants) {
		tenant := tenants[i%len(tenants)]
		session, err := instance.Open(ctx, tenant.MCPURL(server), tenant.Key)
		if err != nil {
			return err
		}
		sessions = append(sessions, session)
		if _, err := session.Call(ctx, "remember", fmt.Sprintf(`{"text":"note %d"}`, i)); err != nil {
			return err
		}
	}
	var growing errgroup.Group
	for _, session := range sessions {
		growing.Go(func() error {
			// One that waited too long is put to sleep, and goes on growing when it wakes.
			if _, err := session.Call(ctx, "grow", fmt.Sprintf(`{"mb":%d}`, grownMB)); err != nil && !strings.Contains(err.Error(), "put to sleep with all that it held") {
				return fmt.Errorf("a sandbox that grew within its limit: %w", err)
			}
			return nil
		})
	}
	if err := growing.Wait(); err != nil {
		return err
	}
	slept := false
	for _, tenant := range tenants {
		var live struct{ Items []sandboxes.Record }
		if err := tenant.Do(ctx, http.MethodGet, "/servers/"+server+"/sandboxes", nil, &live); err != nil {
			return err
		}
		slept = slept || slices.ContainsFunc(live.Items, func(r sandboxes.Record) bool { return r.State == sandboxes.Asleep })
	}
	if !slept {
		return errors.New("no sandbox had to sleep for memory")
	}
	for i := 0; len(sessions) > 0; i++ {
		if got, err := sessions[0].Call(ctx, "weigh", "{}"); got != fmt.Sprintf("%d of note %d", grownMB, i) {
			return errors.Join(fmt.Errorf("sandbox %d has %q", i, got), err)
		}
		if err := sessions[0].Close(ctx); err != nil {
			return err
		}
		sessions = sessions[1:]
	}
	return nil
}
