package lockyard

import (
	"context"

	pb "lockyard/lockyardv1"
)

// A mailbox carries a call's first outcome to the goroutine that made the call.
type mailbox struct {
	result  *pb.Result
	err     error
	full    bool
	cause   error         // of the context that ended a wait for it
	waiting chan struct{} // set while the goroutine waits
}

func (l *link) post(box *mailbox, result *pb.Result, err error) {
	if box.full {
		return
	}
	box.result, box.err, box.full = result, err, true
	if box.waiting != nil {
		l.waking++
		l.expected++
		close(box.waiting)
	}
}

// collect lets go of mu until box is full or ctx ends.
func (l *link) collect(ctx context.Context, box *mailbox) (result *pb.Result, err error) {
	if box.full {
		return box.result, box.err
	}
	waiting := make(chan struct{})
	box.waiting = waiting
	l.mu.Unlock()
	select {
	case <-waiting:
	case <-ctx.Done():
		// A lease's context takes mu to answer these.
		err, box.cause = ctx.Err(), context.Cause(ctx)
	}
	l.mu.Lock()
	box.waiting = nil
	if !box.full {
		return nil, err
	}
	l.waking--
	if l.waking == 0 && len(l.unsent) > 0 {
		l.wakeWriter()
	}
	return box.result, box.err
}
