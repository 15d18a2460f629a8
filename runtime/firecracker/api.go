package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	openapi "github.com/go-openapi/runtime/client"
)

// maxReply bounds all that Firecracker may send in answer to one request.
const maxReply = 64 << 10

// api is Firecracker's API: the SDK's client, and the calls that are newer
// than the SDK. The SDK's Machine is not used, since it turns seccomp off, polls
// for the socket, and can't restore in a jail.
type api struct {
	*ops.Client
	http *http.Client
}

func newAPI(j jail) *api {
	client := &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := j.dial(ctx, apiSocket)
			if err != nil {
				return nil, err
			}
			return boundedConn{conn, io.LimitReader(conn, maxReply)}, nil
		},
	}}
	return &api{Client: ops.New(openapi.NewWithClient("firecracker", "/", []string{"http"}, client), nil), http: client}
}

type boundedConn struct {
	net.Conn
	bounded io.Reader
}

func (c boundedConn) Read(p []byte) (int, error) { return c.bounded.Read(p) }

// explain replaces an error of the SDK's with Firecracker's own message.
func explain(err error) error {
	var refusal interface{ GetPayload() *models.Error }
	if errors.As(err, &refusal) && refusal.GetPayload() != nil {
		return errors.New(refusal.GetPayload().FaultMessage)
	}
	return err
}

type object = map[string]any

func (a *api) put(ctx context.Context, path string, body object) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://firecracker"+path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := a.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusNoContent {
		reason, _ := io.ReadAll(response.Body)
		return fmt.Errorf("PUT %s: %s: %s", path, response.Status, reason)
	}
	return nil
}

// quieten makes Firecracker log only errors, and drop what a guest prints too fast.
func (a *api) quieten(ctx context.Context) error {
	return errors.Join(a.put(ctx, "/logger", object{"level": "Error"}), a.put(ctx, "/serial", object{"rate_limiter": perSecond(serialBytes)}))
}

// addBalloon has the guest report the memory that it frees, which Firecracker then gives back to the
// host. The balloon is never inflated, so a guest always has all of its limit.
func (a *api) addBalloon(ctx context.Context) error {
	return a.put(ctx, "/balloon", object{"amount_mib": 0, "deflate_on_oom": false, "free_page_reporting": true})
}

// load resumes the snapshot in a folder of the jail, on another tap.
func (a *api) load(ctx context.Context, folder, tap string) error {
	return a.put(ctx, "/snapshot/load", object{
		"snapshot_path":     folder + stateFile,
		"mem_backend":       object{"backend_type": "File", "backend_path": folder + memoryFile},
		"network_overrides": []object{{"iface_id": netDevice, "host_dev_name": tap}},
		"resume_vm":         true,
	})
}
