package netguard

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"

	"bulkhead/internal/netrule"
)

const maxProxyReply = 16 << 10

// reach connects to an address that was checked. The operator's proxy is given
// that address and not the name, which it might resolve to another.
func (d *Dialer) reach(ctx context.Context, target netrule.Target, address netip.Addr) (net.Conn, error) {
	destination := netip.AddrPortFrom(address, target.Port)
	if d.Proxy == nil || address.IsLoopback() {
		return d.connect(ctx, destination)
	}
	var proxy *url.URL
	for _, host := range []string{target.String(), destination.String()} { // NO_PROXY may list either.
		var err error
		if proxy, err = d.Proxy(&url.URL{Scheme: "https", Host: host}); err != nil {
			return nil, errors.New("HTTPS_PROXY is not a URL") // The error would quote its password.
		}
		if proxy == nil {
			return d.connect(ctx, destination)
		}
	}
	port, known := map[string]string{"http": "80", "https": "443"}[proxy.Scheme]
	if !known {
		return nil, errors.New("HTTPS_PROXY must be an http or https URL")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), port)))
	if err != nil {
		return nil, fmt.Errorf("reach HTTPS_PROXY: %w", err)
	}
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), RootCAs: d.Roots})
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = tunnel(conn, proxy.User, destination)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("tunnel through HTTPS_PROXY: %w", err)
	}
	return conn, nil
}

func tunnel(conn net.Conn, user *url.Userinfo, destination netip.AddrPort) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: destination.String()}, Host: destination.String(), Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// A byte at a time, since what follows the reply belongs to the tunnel.
	var head bytes.Buffer
	for !bytes.HasSuffix(head.Bytes(), []byte("\r\n\r\n")) && head.Len() < maxProxyReply {
		if _, err := io.CopyN(&head, conn, 1); err != nil {
			return err
		}
	}
	reply, err := http.ReadResponse(bufio.NewReader(&head), request)
	if err != nil {
		return err
	}
	_ = reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("it answered with status %d", reply.StatusCode)
	}
	return nil
}
