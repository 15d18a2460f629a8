package main

import (
	"strings"
	"testing"
	"time"
)

func TestPercentilesAreByNearestRank(t *testing.T) {
	took := times{900 * time.Millisecond, 39 * time.Millisecond, time.Millisecond}
	if took.ms(50) != 39 || took.ms(90) != 900 {
		t.Errorf("got %v and %v", took.ms(50), took.ms(90))
	}
}

func TestOnlyAMissedTargetFails(t *testing.T) {
	var table strings.Builder
	r := &report{to: &table, verdicts: []verdict{{"many", 2.5, 2, "×", true}}}
	r.atMost("fast", 0.1, 0.1)
	if err := r.summary(); err != nil || strings.Count(table.String(), "met") != 2 {
		t.Errorf("%v\n%s", err, &table)
	}
	r.atMost("slow", 0.505, 0.5)
	r.verdicts = append(r.verdicts, verdict{"few", 1.9, 2, "×", true})
	if err := r.summary(); err == nil || !strings.HasPrefix(err.Error(), "slow is 0.505×") || !strings.Contains(err.Error(), "few is 1.9×") {
		t.Errorf("got %v", err)
	}
}
