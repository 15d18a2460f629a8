package jobs

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestAComplaintIsLoggedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var printed strings.Builder
		log := slog.New(quietLog{slog.NewTextHandler(&printed, nil), new(sync.Map)})
		for range 150 {
			log.Info("routine")
			log.Error("no database", "queue", "builds")
			log.Error("no database", "queue", "checks")
			time.Sleep(time.Second)
		}
		log.Warn("something else")
		if got := printed.String(); strings.Count(got, "no database") != 3 || strings.Contains(got, "routine") || !strings.Contains(got, "something else") {
			t.Errorf("the log has:\n%s", got)
		}
	})
}
