// Package sniff relays what a client sends, and checks each host name that it
// states in the clear: TLS's SNI, HTTP/1's Host and HTTP/2's :authority.
//
// It has no timers, so a client gains nothing by being slow, and it holds back
// only the part of a message that could name a host. Other protocols pass as they are.
package sniff

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// maxHead bounds a ClientHello, a request line, and a request's headers.
const maxHead = 64 << 10

// ErrUnreadable is returned for TLS or HTTP whose host can't be told for sure.
var ErrUnreadable = errors.New("the request is malformed or ambiguous")

// Check is asked about a name, which may have a port, before the host gets it.
type Check func(name string) error

// postgresTLS is PostgreSQL's SSLRequest, after which TLS starts. A client may
// try postgresGSS first.
var (
	postgresTLS = []byte{0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f}
	postgresGSS = []byte{0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x30}
)

type relay struct {
	to    io.Writer
	from  *bufio.Reader
	check Check
}

// Relay copies from to to until it ends, and returns the error of check if that refuses.
func Relay(to io.Writer, from *bufio.Reader, check Check) error {
	r := relay{to, from, check}
	if err := r.detect(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (r relay) detect() error {
	for {
		_, err := r.from.Peek(1)
		switch {
		case err != nil:
			return err
		case IsTLS(r.from):
			return r.tls()
		case r.startsWith(postgresTLS) || r.startsWith(postgresGSS):
			_, err = io.CopyN(r.to, r.from, int64(len(postgresTLS)))
		default:
			var upgraded bool
			if upgraded, err = r.http(); err == nil && !upgraded {
				_, err = io.Copy(r.to, r.from)
				return err
			}
		}
		if err != nil {
			return err
		}
	}
}

// startsWith waits for another byte only while all so far have matched.
func (r relay) startsWith(prefix []byte) bool {
	for n := range len(prefix) {
		if head, _ := r.from.Peek(n + 1); !bytes.Equal(head, prefix[:n+1]) {
			return false
		}
	}
	return true
}

func (r relay) send(data []byte) error {
	_, err := r.to.Write(data)
	return err
}
