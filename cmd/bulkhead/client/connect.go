package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp/mcphttp"
	"bulkhead/mcp/signed"
)

const maxLineBytes = 33 << 20

func connectCommand() *cobra.Command {
	var key, signingKey string
	cmd := &cobra.Command{
		Use:   "connect URL",
		Short: "Speak MCP on standard input and output, for a client that can't use a URL",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !strings.HasPrefix(args[0], "https://") && !strings.HasPrefix(args[0], "http://") {
				return fmt.Errorf("%q is not a server's URL; its page in the dashboard has that", args[0])
			}
			credential, err := credentialAt(args[0], key)
			if err != nil {
				return err
			}
			var signer ed25519.PublicKey
			if cmd.Flags().Changed("signing-key") || signingKey != "" {
				if signer, err = signed.ParseKey(signingKey); err != nil {
					return fmt.Errorf("--signing-key %w; the dashboard's Keys page has the tenant's", err)
				}
			}
			// A client with no sessions still gets a sandbox apart from its key's other users.
			b := &bridge{config: mcphttp.Config{URL: args[0], Transport: keyed{credential: credential, conversation: rand.Text(), signs: signer != nil}}, out: cmd.OutOrStdout(), log: cmd.ErrOrStderr()}
			if signer != nil {
				b.out = verifier{signer, b.out, b.log}
			}
			return b.run(cmd.Context(), cmd.InOrStdin())
		},
	}
	cmd.Flags().StringVar(&key, "api-key", "", "an API key, in place of a login; BULKHEAD_API_KEY keeps it out of the list of processes")
	cmd.Flags().StringVar(&signingKey, "signing-key", "", "the tenant's public key; a list of tools that it did not sign is refused")
	return cmd
}

// verifier takes one message in each write, and puts an error in place of a list of tools that is not signed.
type verifier struct {
	key      ed25519.PublicKey
	out, log io.Writer
}

func (v verifier) Write(line []byte) (int, error) {
	message := rawjson.Value(bytes.TrimSpace(line))
	var err error
	if message.Kind() != '{' || !message.IsValid(rawjson.Lenient) {
		err = errors.New("a reply is not one JSON-RPC message")
	}
	for _, member := range rawjson.Parse(message) {
		if err == nil && strings.EqualFold(member.Name, "result") {
			err = signed.CheckResult(v.key, member.Value)
		}
	}
	if err == nil {
		return v.out.Write(line)
	}
	say(v.log, "bulkhead: refused: %v", err)
	_, err = v.out.Write(failure(cmp.Or(string(rawjson.Get(message, "id")), "null"), "Refused: "+err.Error()+"."))
	return len(line), err
}

// keyed adds a key to requests, and turns Bulkhead's refusals into errors that an MCP
// client shows.
type keyed struct {
	credential
	conversation string
	// signs asks for signed lists of tools.
	signs bool
	// refused, unless it is nil, is told why Bulkhead refused a request.
	refused func(error)
}

func (k keyed) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	if err := k.authorize(request); err != nil {
		return nil, err
	}
	if k.conversation != "" {
		request.Header.Set("Bulkhead-Session", k.conversation)
	}
	if k.signs {
		request.Header.Set(signed.Header, "1")
	}
	response, err := transport.RoundTrip(request)
	if err != nil || response.Header.Get("Content-Type") != fault.ProblemType {
		return response, err
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return nil, err
	}
	why := readRefusal(response, body)
	if k.refused != nil {
		k.refused(why)
	}
	response.Header.Set("Content-Type", "application/json")
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(failure("null", why.Error()))), -1
	return response, nil
}

func failure(id, message string) []byte {
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32000,"message":%s}}`+"\n", id, []byte(rawjson.Quote(message)))
}

// bridge relays lines. Clients don't restart a stdio server, so when its session
// ends, it fails the calls in flight and opens another for the next.
type bridge struct {
	config   mcphttp.Config
	out, log io.Writer
	// handshake is the client's initialize, and its notification after it.
	handshake [][]byte
	session   *session
}

// session is one connection, and the requests that it owes a reply.
type session struct {
	*mcphttp.Conn
	// answered is signalled after each reply, and over is closed after the last.
	answered, over chan struct{}

	mu sync.Mutex
	// owed says, by id, whether the reply is for the client.
	owed map[string]bool
	// refused is why the handshake could not be repeated.
	refused string
}

func (s *session) refusal() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refused
}

func (b *bridge) run(ctx context.Context, in io.Reader) error {
	finished := make(chan error, 1)
	go func() { finished <- b.relayAll(ctx, in) }()
	select {
	case err := <-finished:
		return err
	case <-ctx.Done(): // Nothing interrupts a read of standard input.
		return nil
	}
}

func (b *bridge) relayAll(ctx context.Context, in io.Reader) (err error) {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxLineBytes)
	for err == nil && lines.Scan() {
		line := rawjson.Value(bytes.TrimSpace(lines.Bytes())).Clone()
		messages := []rawjson.Value{line}
		if line.Kind() == '[' && line.IsValid(rawjson.Lenient) {
			messages = rawjson.Elements(line)
		}
		for _, message := range messages {
			if message.Kind() == '{' && message.IsValid(rawjson.Lenient) {
				err = errors.Join(err, b.relay(ctx, message))
			} else if len(message) > 0 {
				say(b.log, "bulkhead: skipped a line that is not a JSON-RPC message")
			}
		}
	}
	if s := b.session; s != nil {
		s.settle(ctx) // The input may have been a pipe of requests.
		err = errors.Join(err, s.Close())
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the client sent a line of more than %d MiB", maxLineBytes>>20)
	}
	return errors.Join(err, lines.Err())
}

func (b *bridge) relay(ctx context.Context, message rawjson.Value) error {
	method := rawjson.Text(rawjson.Get(message, "method"))
	if method == "initialize" {
		b.handshake = nil
	}
	if b.session == nil || b.session.Err() != nil {
		if err := b.open(ctx); err != nil {
			return err
		}
		if why := b.session.refusal(); why != "" { // The next request tries again.
			if id := rawjson.Get(message, "id"); id != nil && method != "" {
				_, _ = b.out.Write(failure(string(id), why))
			}
			return b.session.Close()
		}
	}
	if method == "initialize" || method == "notifications/initialized" {
		b.handshake = append(b.handshake, message)
	}
	if !b.session.send(message, true) {
		return b.relay(ctx, message)
	}
	if method == "initialize" {
		b.session.settle(ctx) // What follows needs the session's id.
	}
	return nil
}

func (b *bridge) open(ctx context.Context) error {
	if b.session != nil {
		<-b.session.over
		say(b.log, "bulkhead: the session has ended, so this is a new one, without its state")
	}
	conn, err := mcphttp.Open(b.config)
	if err != nil {
		return err
	}
	s := &session{Conn: conn, answered: make(chan struct{}, 1), over: make(chan struct{}), owed: map[string]bool{}}
	b.session = s
	go s.relayReplies(b.out)
	for _, message := range b.handshake {
		s.send(message, false)
		s.settle(ctx)
	}
	return nil
}

// send reports false if the session ended before it could take the message.
func (s *session) send(message rawjson.Value, forClient bool) bool {
	fields := rawjson.Parse(message)
	s.mu.Lock()
	switch method := rawjson.Text(fields.Get("method")); {
	case s.owed == nil:
		s.mu.Unlock()
		return false
	case method == "notifications/cancelled":
		delete(s.owed, rawjson.Canonical(fields.Get("params", "requestId")))
	case method != "" && method != "subscriptions/listen" && fields.Get("id") != nil:
		s.owed[rawjson.Canonical(fields.Get("id"))] = forClient
	}
	s.mu.Unlock()
	_, _ = s.Write(append(slices.Clip(message), '\n')) // If it fails, relayReplies answers.
	return true
}

// settle waits until no reply is owed.
func (s *session) settle(ctx context.Context) {
	for {
		s.mu.Lock()
		waiting := len(s.owed)
		s.mu.Unlock()
		if waiting == 0 && s.Err() == nil {
			return
		}
		select {
		case <-s.answered:
		case <-s.over:
			return
		case <-ctx.Done():
			return
		}
	}
}

// relayReplies ignores failed writes: a client that has gone closes its input too.
func (s *session) relayReplies(out io.Writer) {
	defer close(s.over)
	for lines := bufio.NewReader(s); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			break
		}
		fields, id := rawjson.Parse(line), ""
		if fields.Get("method") == nil && fields.Get("id") != nil {
			id = rawjson.Canonical(fields.Get("id"))
		}
		s.mu.Lock()
		forClient, owed := s.owed[id]
		s.mu.Unlock()
		if forClient || !owed {
			_, _ = out.Write(line)
		}
		s.mu.Lock()
		if delete(s.owed, id); owed && !forClient {
			s.refused = rawjson.Text(fields.Get("error", "message"))
		}
		s.mu.Unlock()
		select {
		case s.answered <- struct{}{}:
		default:
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, forClient := range s.owed {
		if forClient {
			_, _ = out.Write(failure(id, "The server "+s.Err().Error()+". The next request starts a new session."))
		}
	}
	s.owed = nil
}
