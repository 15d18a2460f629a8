package catalog

import (
	"context"
	"encoding/json"
	"io"
	"reflect"
	"time"
)

// earlyPing is the one request that MCP lets a client send before initialize. A spare that has
// answered it has run the code that reads and writes messages, which shortens its first call.
const earlyPing = `{"jsonrpc":"2.0","id":"rehearsal","method":"ping"}` + "\n"

// takesEarlyPing reports whether a copy answers that within limit, and then offers what one does
// that was not pinged. Some servers exit instead.
func (n inspector) takesEarlyPing(ctx context.Context, usual *Offer, limit time.Duration) bool {
	box, err := n.launch(ctx)
	if err != nil {
		return false
	}
	defer box.Destroy()
	defer time.AfterFunc(limit, box.Destroy).Stop()
	defer context.AfterFunc(ctx, box.Destroy)()
	v := newInterview(box.Stdio(), n.log, box.Mask)
	if _, err := io.WriteString(v.stdin, earlyPing); err != nil {
		return false
	}
	var reply struct {
		ID     string
		Result *struct{}
	}
	if line, _ := v.lines.ReadBytes('\n'); json.Unmarshal(line, &reply) != nil || reply.ID != "rehearsal" || reply.Result == nil {
		return false
	}
	offer, err := v.offer(false, "{}")
	return err == nil && reflect.DeepEqual(offer.Hello, usual.Hello) && reflect.DeepEqual(offer.Lists, usual.Lists)
}
