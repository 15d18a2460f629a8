package instance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"bulkhead/runtime/guest"
	"bulkhead/runtime/sandbox"
)

// A server that holds its machine's own socket answers sooner than one whose pipes the agent
// relays. But a socket can't be opened as /dev/stdin, and some libraries want pipes. So a bake
// tries it, after its snapshot, and only a server that answers there is given one.

// maxAnswerBytes bounds what is read of a server that is being tried.
const maxAnswerBytes = 1 << 20

var errNoAnswer = errors.New("the server did not answer on a socket")

// mayBeDirect reports whether a bake can try t's server: it has no secrets and no data folder.
func mayBeDirect(driver sandbox.Driver, t sandbox.Template) bool {
	return driver.Info().DirectStdio && !t.Bare && t.Port == 0 && t.DataMB == 0 && len(t.Exposed) == 0
}

// startsOnSocket starts the server of a bake that has none, and reports whether it answers.
func (s *Sandbox) startsOnSocket(ctx context.Context, t sandbox.Template) bool {
	limited, cancel := context.WithTimeout(ctx, s.host.StartTimeout)
	defer cancel()
	return s.startServer(limited, t.InGuest(t.Server()), guest.StartOptions{Mounts: t.Mounts, Direct: true}) == nil && s.answers(ctx)
}

// answers sends two pings, as MCP allows before a handshake, and reports whether each got a line with its
// id before the server went idle. Some take more input on a socket for the end of their output.
// Destroy must follow.
func (s *Sandbox) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, s.host.Patience())
	defer cancel()
	ids := []string{"73019001", "73019002"}
	asked, answered := make(chan struct{}, len(ids)), make(chan bool, 1)
	go func() { // The sandbox's end unblocks it.
		lines := bufio.NewReader(io.LimitReader(s.server.Stdio(), maxAnswerBytes))
		var err error
		for i := 0; i < len(ids) && err == nil; i++ {
			_, err = fmt.Fprintf(s.server.Stdio(), `{"jsonrpc":"2.0","id":%s,"method":"ping"}`+"\n", ids[i])
			asked <- struct{}{}
			for line := ""; err == nil && !strings.Contains(line, ids[i]); {
				line, err = lines.ReadString('\n')
			}
		}
		answered <- err == nil
		cancel()
	}()
	select {
	case <-asked:
		_, _ = s.server.Settle(ctx, s.host.Patience()) // However it ends, the wait is over.
	case <-ctx.Done():
	}
	return len(answered) > 0 && <-answered
}
