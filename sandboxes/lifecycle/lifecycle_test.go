package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// fake takes a second to come up or to fall asleep. It sleeps after a minute's rest, and ends after an hour's.
type fake struct {
	*Life[int]
	began time.Time
	// broken fails the bring-ups, and busy counts the changes under way.
	broken error
	busy   atomic.Int32

	mu    sync.Mutex
	conns int
	log   []string
}

func newFake(t *testing.T) *fake {
	f := &fake{began: time.Now()}
	change := func(what string) {
		if f.busy.Add(1) > 1 {
			t.Errorf("%s overlaps another change", what)
		}
		time.Sleep(time.Second)
		f.note(what)
		f.busy.Add(-1)
	}
	f.Life = New(Steps[int]{
		BringUp: func() error {
			if change("up"); f.broken == nil {
				f.conns++
				f.SetConn(f.conns)
			}
			return f.broken
		},
		Refuse: func(Status[int]) error { return nil },
		Due: func(s Status[int]) (due Deadlines) {
			if s.Users > 0 || s.Change != nil {
				return due
			} else if s.Awake() {
				due.Sleep = s.IdleSince.Add(time.Minute)
			}
			due.End, due.Why = s.IdleSince.Add(time.Hour), Reason("idle")
			return due
		},
		Sleep: func(time.Time) {
			_ = f.TryBegin(func(s Status[int]) bool { return s.Users == 0 }, func(int) error {
				change("asleep")
				f.SetConn(0)
				return nil
			}).Wait()
		},
		Ending: func(why error) { f.note("ending " + why.Error()) },
		Free:   func(error) { change("freed") },
	}, time.Now())
	return f
}

func (f *fake) note(what string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.log = append(f.log, fmt.Sprint(time.Since(f.began), " ", what))
}

func (f *fake) want(t *testing.T, want string) {
	t.Helper()
	<-f.Gone()
	if got := strings.Join(f.log, ", "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func (f *fake) use(t *testing.T, want int) {
	if conn, err := f.Use(t.Context()); conn != want || err != nil {
		t.Errorf("got connection %d and %v, want %d", conn, err, want)
	}
}

func TestItSleepsWakesAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t)
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				f.use(t, 1)
				time.Sleep(2 * time.Hour) // A user keeps it awake.
				f.Release(true)
			})
		}
		callers.Wait()
		time.Sleep(time.Minute + time.Second/2) // It is falling asleep.
		f.use(t, 2)
		f.Release(true)
		f.want(t, "1s up, 2h1m2s asleep, 2h1m3s up, 2h2m4s asleep, 3h1m3s ending idle, 3h1m4s freed")
	})
}

func TestAnEndWaitsForTheChangeUnderWayAndOnlyTheFirstCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t)
		time.AfterFunc(time.Second/2, func() {
			f.End(Reason("first"))
			f.End(Reason("second"))
		})
		_, err := f.Ready(t.Context())
		if !errors.Is(err, ErrEnded) || f.Acquire() || !errors.Is(f.Do(t.Context(), nil), ErrEnded) || f.Context().Err() == nil {
			t.Errorf("it can be used after its end: %v", err)
		}
		f.want(t, "500ms ending first, 1s up, 2s freed")
	})
}

func TestAWakeOutlastsItsCallerAndOnlyItsErrorIsShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, broken := newFake(t), errors.New("broken")
		f.broken = broken
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := f.Ready(impatient); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the caller that left got %v", err)
		}
		if _, err := f.Ready(t.Context()); !errors.Is(err, broken) {
			t.Errorf("the caller that joined got %v", err)
		}
		f.broken = nil
		f.TryBegin(nil, func(int) error {
			time.Sleep(time.Second)
			return errors.New("somebody else's")
		})
		f.use(t, 1)
		f.End(Reason("done"))
		f.want(t, "1s up, 3s up, 3s ending done, 4s freed")
	})
}

func TestAChangeWaitsForUsersAndNotForThoseWhoWaitForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t)
		f.use(t, 1)
		time.AfterFunc(time.Second, func() { f.use(t, 1); f.End(Reason("done")) })
		time.AfterFunc(2*time.Second, func() { f.Release(true) })
		err := f.Do(t.Context(), func(int) error {
			defer f.note("alone")
			return f.AwaitUnused(t.Context())
		})
		if err != nil {
			t.Error(err)
		}
		f.want(t, "1s up, 3s alone, 3s ending done, 4s freed")
	})
}

func TestOneThatIsLeftIsNotFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t)
		f.use(t, 1)
		if f.Release(true); !f.Leave(Reason("left")) || f.Leave(Reason("again")) {
			t.Error("only the first Leave counts")
		}
		f.End(Reason("late"))
		time.Sleep(2 * time.Hour)
		f.want(t, "1s up")
	})
}

func TestAPanicInAChangeEndsOnlyTheSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t)
		if err := f.Do(t.Context(), func(int) error { panic("a bug") }); err == nil || !errors.Is(f.Status().Ended, err) {
			t.Errorf("got %v, and the end %v", err, f.Status().Ended)
		}
		<-f.Gone()
	})
}

func TestAUserAlwaysHasTheCurrentConnection(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			f := newFake(t)
			var callers sync.WaitGroup
			for caller := range uint64(4) {
				random := rand.New(rand.NewPCG(seed, caller))
				callers.Go(func() {
					for range 20 {
						time.Sleep(time.Duration(random.IntN(600)) * time.Second)
						conn, err := f.Use(t.Context())
						time.Sleep(time.Duration(random.IntN(70)) * time.Second)
						if now := f.Status().Conn; err != nil || conn == 0 || now != conn {
							t.Errorf("seed %d: a user has %d and %v, and the sandbox %d", seed, conn, err, now)
						}
						f.Release(true)
					}
				})
			}
			callers.Wait()
			<-f.Gone()
			if log := strings.Join(f.log, ","); f.conns < 2 || strings.Count(log, "freed") != 1 || strings.Count(log, "up") != strings.Count(log, "asleep") {
				t.Errorf("seed %d: %s", seed, log)
			}
		})
	}
}
