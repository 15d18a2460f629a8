package main

import (
	"strings"
	"testing"
	"time"
)

func timed(name string, target float64, milliseconds ...int) *contender {
	c := &contender{name: name, target: target}
	for _, ms := range milliseconds {
		c.times = append(c.times, time.Duration(ms)*time.Millisecond)
	}
	return c
}

func TestReportFailsOnAMissedTarget(t *testing.T) {
	peer, fast, slow := timed("peer", 0, 900, 400, 300), timed("fast", 0.1, 39, 1, 500), timed("slow", 0.5, 201, 202, 1)
	var table strings.Builder
	if err := report(&table, peer, []*contender{fast}); err != nil || !strings.Contains(table.String(), "39.0 ms") || !strings.Contains(table.String(), "500.0 ms") {
		t.Errorf("%v\n%s", err, &table)
	}
	if err := report(&table, peer, []*contender{fast, slow}); err == nil || !strings.HasPrefix(err.Error(), "slow took 0.50") {
		t.Errorf("got %v", err)
	}
}
