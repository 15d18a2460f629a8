package s3test

import (
	"bytes"
	"strings"
	"testing"
)

func TestObjectsOutliveAStopAndNeedTheKey(t *testing.T) {
	s := Start(t)
	want := bytes.Repeat([]byte("bulkhead"), 1<<20)
	if err := s.Put("a/b", want); err != nil {
		t.Fatal(err)
	}
	s.Stop()
	if _, err := s.Get("a/b"); err == nil {
		t.Error("a stopped server answered")
	}
	s.Start()
	if got, err := s.Get("a/b"); err != nil || !bytes.Equal(got, want) {
		t.Errorf("after a restart: %d bytes, %v", len(got), err)
	}
	s.SecretKey = "another"
	if _, err := s.Get("a/b"); err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("with the wrong key: %v", err)
	}
}
