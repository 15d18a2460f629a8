package s3test

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// Put stores an object. Its key may hold letters, digits and "-._/".
func (s *Server) Put(key string, content []byte) error {
	_, err := s.request(http.MethodPut, "/"+key, content)
	return err
}

// Get returns an object.
func (s *Server) Get(key string) ([]byte, error) { return s.request(http.MethodGet, "/"+key, nil) }

func (s *Server) request(method, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(context.Background(), method, s.Endpoint+"/"+s.Bucket+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	s.sign(req, body)
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	reply, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= 300 {
		return nil, fmt.Errorf("%s %s: %s: %s", method, req.URL.Path, resp.Status, reply)
	}
	return reply, err
}

// sign adds AWS's Signature Version 4 to a request that has no query.
func (s *Server) sign(req *http.Request, body []byte) {
	const algorithm, signed = "AWS4-HMAC-SHA256", "host;x-amz-content-sha256;x-amz-date"
	digest := func(b []byte) string { return fmt.Sprintf("%x", sha256.Sum256(b)) }
	now, payload := time.Now().UTC().Format("20060102T150405Z"), digest(body)
	scope := now[:8] + "/" + s.Region + "/s3/aws4_request"
	canonical := strings.Join([]string{req.Method, req.URL.EscapedPath(), "", "host:" + req.URL.Host, "x-amz-content-sha256:" + payload, "x-amz-date:" + now, "", signed, payload}, "\n")
	signature := []byte("AWS4" + s.SecretKey)
	for _, part := range append(strings.Split(scope, "/"), strings.Join([]string{algorithm, now, scope, digest([]byte(canonical))}, "\n")) {
		mac := hmac.New(sha256.New, signature)
		mac.Write([]byte(part))
		signature = mac.Sum(nil)
	}
	req.Header.Set("X-Amz-Date", now)
	req.Header.Set("X-Amz-Content-Sha256", payload)
	req.Header.Set("Authorization", fmt.Sprintf("%s Credential=%s/%s, SignedHeaders=%s, Signature=%x", algorithm, s.AccessKey, scope, signed, signature))
}
