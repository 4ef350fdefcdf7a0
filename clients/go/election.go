package lockyard

import (
	"context"
	"iter"
)

// A Leader is whoever holds an election's lock for writing.
type Leader struct {
	Value, Owner string
	Token        uint64
}

// Campaign waits to become the leader of an election, and publishes value. Releasing resigns.
func (c *Client) Campaign(ctx context.Context, election, value string, options ...LockOption) (*Lease, error) {
	return c.Lock(ctx, election, append([]LockOption{Value(value)}, options...)...)
}

// Leader returns the leader, or nil. A commit confirms it, so a deposed database cannot name an old one.
func (c *Client) Leader(ctx context.Context, election string) (*Leader, error) {
	var refuted *Leader
	for {
		state, err := c.Get(ctx, election)
		leader := leaderAmong(state.Holders)
		if err != nil || leader == nil || sameLeader(leader, refuted) {
			return nil, err
		}
		current, err := c.CheckToken(ctx, election, leader.Token)
		if err != nil {
			return nil, err
		}
		if current {
			return leader, nil
		}
		refuted = leader
	}
}

// Observe yields the leader or nil, and then each change. It ends as [Client.Watch] does.
func (c *Client) Observe(ctx context.Context, election string) iter.Seq2[*Leader, error] {
	return func(yield func(*Leader, error) bool) {
		var known *Leader
		for event, err := range c.Watch(ctx, election) {
			leader := leaderAmong(event.Holders)
			if (err != nil || event.Initial || !sameLeader(leader, known)) && !yield(leader, err) {
				return
			}
			known = leader
		}
	}
}

func leaderAmong(holders []Claim) *Leader {
	for _, holder := range holders {
		if holder.Mode == Write && !holder.Kept && !holder.Revoked {
			return &Leader{holder.Value, holder.Owner, holder.Token}
		}
	}
	return nil
}

func sameLeader(a, b *Leader) bool { return a == b || a != nil && b != nil && *a == *b }
