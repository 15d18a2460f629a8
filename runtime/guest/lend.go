package guest

import (
	"context"
	"os"
)

func (s *stdio) lend(ctx context.Context, c *Client) (*os.File, error) {
	for {
		if err := s.awaitAttached(ctx); err != nil {
			return nil, err
		}
		if err := s.takeTurn(ctx); err != nil {
			return nil, err
		}
		s.mu.Lock()
		l, abandoned := s.link, s.lent
		s.mu.Unlock()
		switch {
		case l == nil:
			s.endTurn()
		case abandoned:
			// A caller that gives up must not cut this short, which would cost the sandbox.
			go s.renew(context.WithoutCancel(ctx), c)
		default:
			defer s.endTurn()
			return s.handOut(l)
		}
	}
}

// awaitAttached returns once there is a link, or with an error once there will be none.
func (s *stdio) awaitAttached(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.Broadcast()
	})()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.link == nil && ctx.Err() == nil {
		if s.finished || s.torn {
			return errNoLink
		}
		s.changed.Wait()
	}
	return context.Cause(ctx)
}

func (s *stdio) handOut(l *link) (*os.File, error) {
	socket, err := l.share()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.lent = true
	s.mu.Unlock()
	s.interrupt(l)
	return socket, nil
}

// renew replaces a link whose borrower has died by one whose counts are known, and ends the turn.
func (s *stdio) renew(ctx context.Context, c *Client) {
	defer s.endTurn()
	if s.handBack(ctx, c) == nil && s.attach(ctx, c) != nil {
		s.tear()
	}
}

func (s *stdio) returned(read, written int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lent {
		s.link.read, s.link.written, s.lent = s.link.read+read, s.link.written+written, false
		s.changed.Broadcast()
	}
}
