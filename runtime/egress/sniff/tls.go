package sniff

import (
	"bufio"
	"encoding/binary"
	"io"

	"golang.org/x/crypto/cryptobyte"
)

// From RFC 8446, sections 4 and 5.1.
const (
	recordHeader    = 5
	recordCipher    = 20
	recordAlert     = 21
	recordHandshake = 22
	clientHello     = 1
	serverName      = 0
)

// IsTLS waits for the client's first bytes, and reports whether they open a TLS
// record. Servers forgive an odd version, and an alert before the hello.
func IsTLS(from *bufio.Reader) bool {
	head, _ := from.Peek(1)
	if len(head) == 0 || head[0] < recordCipher || head[0] > recordHandshake {
		return false
	}
	head, _ = from.Peek(recordHeader + 1)
	return len(head) > recordHeader && (head[1] == 3 || head[0] == recordHandshake && head[recordHeader] == clientHello)
}

func (r relay) tls() error {
	if err := r.hello(); err != nil {
		return err
	}
	// The next handshake record is a second hello if the server asked for a retry.
	for {
		head, err := r.from.Peek(recordHeader + 1)
		if err != nil {
			return err
		}
		length := int(binary.BigEndian.Uint16(head[3:]))
		if head[0] == recordHandshake {
			if r.isRetry(length) {
				err = r.hello()
			}
			if err == nil {
				_, err = io.Copy(r.to, r.from)
			}
			return err
		}
		if _, err := io.CopyN(r.to, r.from, int64(recordHeader+length)); err != nil {
			return err
		}
	}
}

// isRetry tells a hello from TLS 1.2's encrypted Finished, which may start with any byte.
func (r relay) isRetry(length int) bool {
	const typeAndVersion = 6
	if length < typeAndVersion {
		return true
	}
	head, err := r.from.Peek(recordHeader + typeAndVersion)
	return err != nil || head[recordHeader] == clientHello && head[recordHeader+4] == 3 && head[recordHeader+5] == 3
}

// hello reads a ClientHello from as many records as it takes, and passes it on whole.
func (r relay) hello() error {
	var records, message []byte
	for len(message) < 4 || len(message) < 4+int(binary.BigEndian.Uint32(message)&0xffffff) {
		head, err := r.from.Peek(recordHeader)
		if err != nil {
			return err
		}
		size := recordHeader + int(binary.BigEndian.Uint16(head[3:]))
		if head[0] != recordHandshake || size == recordHeader || len(records)+size > maxHead {
			return ErrUnreadable
		}
		record := make([]byte, size)
		if _, err := io.ReadFull(r.from, record); err != nil {
			return err
		}
		records, message = append(records, record...), append(message, record[recordHeader:]...)
	}
	names, ok := serverNames(message)
	if !ok {
		return ErrUnreadable
	}
	for _, name := range names {
		if err := r.check(name); err != nil {
			return err
		}
	}
	return r.send(records)
}

// serverNames returns every name in a hello, since servers differ on which they take.
func serverNames(message cryptobyte.String) (names []string, ok bool) {
	var kind uint8
	var body, skipped, extensions cryptobyte.String
	if !message.ReadUint8(&kind) || kind != clientHello || !message.ReadUint24LengthPrefixed(&body) || !message.Empty() ||
		!body.Skip(2+32) || !body.ReadUint8LengthPrefixed(&skipped) || !body.ReadUint16LengthPrefixed(&skipped) || !body.ReadUint8LengthPrefixed(&skipped) {
		return nil, false
	}
	if !body.Empty() && (!body.ReadUint16LengthPrefixed(&extensions) || !body.Empty()) {
		return nil, false
	}
	for !extensions.Empty() {
		var id uint16
		var data, list, name cryptobyte.String
		if !extensions.ReadUint16(&id) || !extensions.ReadUint16LengthPrefixed(&data) {
			return nil, false
		}
		if id == serverName && (!data.ReadUint16LengthPrefixed(&list) || !data.Empty()) {
			return nil, false
		}
		for !list.Empty() {
			if !list.Skip(1) || !list.ReadUint16LengthPrefixed(&name) {
				return nil, false
			}
			names = append(names, string(name))
		}
	}
	return names, true
}
