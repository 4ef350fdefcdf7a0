package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"lockyard"
	pb "lockyard/lockyardv1"
)

// An actor is one worker of the shipped client.
type actor struct {
	*client
	index int
	// Gets a value for each event that one of the worker's watchers sees.
	seen chan error
}

// An action is the part of a cycle before the release. What it leaves behind when the run ends
// under it, closing the client releases.
var actions = map[string]func(a *actor, ctx context.Context, name string) (grant, error){
	"lock": func(a *actor, ctx context.Context, name string) (grant, error) {
		return granted(a.Lock(ctx, name))
	},
	"multi": func(a *actor, ctx context.Context, name string) (grant, error) {
		locks := make(map[string]lockyard.Mode, a.count)
		for i := range a.count {
			locks[name+"-"+strconv.Itoa(i)] = lockyard.Write
		}
		return granted(a.LockAll(ctx, locks))
	},
	"convert": func(a *actor, ctx context.Context, name string) (grant, error) {
		lease, err := a.RLock(ctx, name)
		if err == nil {
			err = lease.Upgrade(ctx)
		}
		if err == nil {
			err = lease.Downgrade(ctx)
		}
		return granted(lease, err)
	},
	"at-least": func(a *actor, ctx context.Context, name string) (grant, error) {
		return granted(a.Lock(ctx, name, lockyard.AtLeast(time.Second)))
	},
	"campaign": func(a *actor, ctx context.Context, name string) (grant, error) {
		value := strconv.Itoa(a.index)
		lease, err := a.Campaign(ctx, name, value)
		if err != nil {
			return grant{}, err
		}
		leader, err := a.Leader(ctx, name)
		return granted(lease, expect(leader != nil && leader.Value == value, "the winner is not the leader", err))
	},
	"reenter": locked(func(a *actor, ctx context.Context, outer *lockyard.Lease) error {
		inner, err := a.Lock(ctx, outer.Name(), lockyard.Reenter(outer))
		if err != nil {
			return err
		}
		return inner.Release(ctx)
	}),
	"check": locked(func(a *actor, ctx context.Context, lease *lockyard.Lease) error {
		current, err := a.CheckToken(ctx, lease.Name(), lease.Token())
		return expect(current, "a holder's token is not current", err)
	}),
	"revoke":     (*actor).revoke,
	"nested":     nested(true),
	"undeclared": nested(false),
	"watch":      (*actor).watch,
}

func expect(holds bool, otherwise string, err error) error {
	if err == nil && !holds {
		return errors.New(otherwise)
	}
	return err
}

func locked(then func(*actor, context.Context, *lockyard.Lease) error) func(*actor, context.Context, string) (grant, error) {
	return func(a *actor, ctx context.Context, name string) (grant, error) {
		lease, err := a.Lock(ctx, name)
		if err == nil {
			err = then(a, ctx, lease)
		}
		return granted(lease, err)
	}
}

// nested waits for the lock while it holds one of its own, and may tell the deadlock detector so.
func nested(declare bool) func(*actor, context.Context, string) (grant, error) {
	return func(a *actor, ctx context.Context, name string) (grant, error) {
		outer, err := a.Lock(ctx, a.prefix+"-outer-"+strconv.Itoa(a.index))
		if err != nil {
			return grant{}, err
		}
		var options []lockyard.LockOption
		if declare {
			options = append(options, lockyard.Holding(outer))
		}
		inner, err := granted(a.Lock(ctx, name, options...))
		return inner.then(func() error { return outer.Release(context.Background()) }), err
	}
}

// then adds a step after the release.
func (g grant) then(step func() error) grant {
	release := g.release
	g.release = func() error {
		if err := release(); err != nil {
			return err
		}
		return step()
	}
	return g
}

func (a *actor) revoke(ctx context.Context, name string) (grant, error) {
	held, err := granted(a.Lock(ctx, name))
	release := held.release
	held.release = func() error {
		request := &pb.RevokeRequest{Target: &pb.RevokeRequest_Name{Name: name}, Reason: "benchmark"}
		answer, err := pb.NewLockServiceClient(a.channel).Revoke(context.Background(), request)
		if err := expect(len(answer.GetRevoked()) == 1, "the holder was not revoked", err); err != nil {
			return err
		}
		if err := release(); !errors.Is(err, lockyard.ErrLeaseLost) {
			return err
		}
		return nil
	}
	return held, err
}

// watch goes on only when every watcher has seen the grant, and again the release.
func (a *actor) watch(ctx context.Context, name string) (grant, error) {
	if a.seen == nil {
		a.seen = make(chan error, a.count)
		for range a.count {
			go func() {
				for _, err := range a.Watch(context.Background(), name) {
					a.seen <- err
				}
			}()
		}
		if err := a.allSeen(); err != nil {
			return grant{}, err
		}
	}
	held, err := granted(a.Lock(ctx, name))
	if err == nil {
		err = a.allSeen()
	}
	return held.then(a.allSeen), err
}

func (a *actor) allSeen() error {
	for range a.count {
		if err := <-a.seen; err != nil {
			return err
		}
	}
	return nil
}
