package lockyard

import (
	"context"
	"iter"
	"maps"
	"slices"

	"google.golang.org/grpc"

	pb "lockyard/lockyardv1"
)

// An Event is the state of a watched lock. One without holders is free.
type Event struct {
	Name    string
	Holders []Claim
	// Initial marks the state at the start of the watch.
	Initial bool
	// Gap means that holders may have come and gone unseen before this. If nothing differs after
	// such a stretch, one event tells of it, under the watched name or prefix.
	Gap bool
}

// Watch yields the state of a lock, and then each change of its holders. Once begun it outlasts any
// outage. An error is the last thing yielded: the context's, [ErrClosed], or why it cannot go on.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[Event, error] {
	return c.watch(ctx, name, false)
}

// WatchPrefix is [Client.Watch] for every lock whose name starts with prefix. It begins with those
// that are held.
func (c *Client) WatchPrefix(ctx context.Context, prefix string) iter.Seq2[Event, error] {
	return c.watch(ctx, prefix, true)
}

func (c *Client) watch(ctx context.Context, target string, isPrefix bool) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		v := &view{target: target, isPrefix: isPrefix, held: map[string][]Claim{}}
		err := c.query(ctx, target, func(ctx context.Context, channel *grpc.ClientConn, begun func()) error {
			stream, err := pb.NewLockServiceClient(channel).Watch(ctx, v.request())
			if err != nil {
				return err
			}
			for {
				response, err := stream.Recv()
				if err != nil {
					return err
				}
				begun()
				for _, event := range v.update(response) {
					if !yield(event, nil) {
						return nil
					}
				}
			}
		})
		if err != nil {
			yield(Event{}, err)
		}
	}
}

// A view is who holds what, as far as the watcher has been told.
type view struct {
	target   string
	isPrefix bool
	cursor   string
	begun    bool
	held     map[string][]Claim
}

func (v *view) request() *pb.WatchRequest {
	if v.isPrefix {
		return &pb.WatchRequest{Target: &pb.WatchRequest_Prefix{Prefix: v.target}, Cursor: v.cursor}
	}
	return &pb.WatchRequest{Target: &pb.WatchRequest_Name{Name: v.target}, Cursor: v.cursor}
}

func (v *view) update(response *pb.WatchResponse) []Event {
	events := make([]Event, len(response.Events))
	for i, wire := range response.Events {
		lock := stateOf(wire.Lock)
		events[i] = Event{Name: lock.Name, Holders: lock.Holders, Gap: wire.Skipped}
	}
	if response.Snapshot {
		events = v.differences(events)
	}
	for _, event := range events {
		if len(event.Holders) > 0 {
			v.held[event.Name] = slices.Clone(event.Holders)
		} else {
			delete(v.held, event.Name)
		}
	}
	v.cursor, v.begun = response.Cursor, true
	return events
}

// differences turns a snapshot of everything that is held into news.
func (v *view) differences(snapshot []Event) (events []Event) {
	freed := maps.Clone(v.held)
	for _, event := range snapshot {
		delete(freed, event.Name)
		if !slices.EqualFunc(event.Holders, v.held[event.Name], sameGrant) {
			events = append(events, event)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(freed)) {
		events = append(events, Event{Name: name})
	}
	if len(events) == 0 && (v.begun || !v.isPrefix) {
		events = append(events, Event{Name: v.target, Holders: v.held[v.target]})
	}
	for i := range events {
		events[i].Initial, events[i].Gap = !v.begun, v.begun
	}
	return events
}

func sameGrant(a, b Claim) bool {
	return a.Token == b.Token && a.Mode == b.Mode && a.Kept == b.Kept && a.Revoked == b.Revoked
}
