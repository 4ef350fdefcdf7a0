package lockyard

import (
	"context"
	"errors"

	pb "lockyard/lockyardv1"
)

// Upgrade turns a read lease on one lock into a write lease with a new token, ahead of the queue.
// If another reader is upgrading already, it fails at once with [ErrDeadlock]. After any error but
// [ErrLeaseLost] the lease is still a read lease.
func (l *Lease) Upgrade(ctx context.Context, options ...WaitOption) error {
	c, t := l.client, l.client.usualTerms()
	for _, option := range options {
		option(t)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	at := now()
	if err := l.checkConvertible(at); err != nil || l.mode == Write {
		return err
	}
	upgrade := new(wait)
	upgrade.deadline = t.deadline(at)
	l.describeConversion(&upgrade.call, Write).Holding = t.holding
	result, err := l.await(ctx, upgrade, at)
	if errors.Is(err, ErrLeaseLost) {
		l.lose(messageOf(err))
	}
	at = now()
	switch {
	case l.check(at) != nil:
		err = l.end
	case err == nil:
		l.mode = Write
		l.token.Store(result.GetLease().GetFencingToken())
	case upgrade.mayTakeEffect():
		l.downgradeErrand().start(c, at, 0)
	}
	return err
}

// Downgrade turns a write lease on one lock into a read lease, letting no writer in between. Stop
// writing first: even after an error, readers may have been let in.
func (l *Lease) Downgrade(ctx context.Context) error {
	c := l.client
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	at := now()
	if err := l.checkConvertible(at); err != nil || l.mode == Read {
		return err
	}
	l.mode = Read
	downgrade := l.downgradeErrand()
	downgrade.start(c, at, c.link.settings.connectTimeout)
	_, err := c.link.collect(ctx, &downgrade.answer)
	return err
}

func (l *Lease) checkConvertible(at instant) error {
	switch {
	case l.check(at) != nil:
		return l.end
	case l.inPool || l.several:
		return failure(ErrInvalidArgument, "only a lease on one lock can change its mode")
	case l.wait != nil:
		return failure(ErrInvalidArgument, "the lease is being upgraded")
	}
	return nil
}

func (l *Lease) describeConversion(c *call, mode Mode) *pb.ConvertRequest {
	l.step++
	request := &pb.ConvertRequest{
		Name: l.name, LeaseId: l.id, Mode: wireModes[mode], Step: l.step, CallerRenews: true,
	}
	c.message.Request = &pb.Call_Convert{Convert: request}
	return request
}

func (l *Lease) downgradeErrand() *errand {
	e := new(errand)
	step := l.describeConversion(&e.call, Read).Step
	e.then = func(result *pb.Result, err error) {
		if isGone(err) {
			l.lose(messageOf(err))
		} else if err == nil && step == l.step {
			// An upgrade that this undoes may have been granted first, and has then changed the token.
			l.token.Store(result.GetLease().GetFencingToken())
		}
	}
	return e
}
