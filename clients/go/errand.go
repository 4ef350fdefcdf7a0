package lockyard

import (
	"time"

	pb "lockyard/lockyardv1"
)

// Well within the 2 minutes for which a server remembers a withdrawn id.
const errandLifetime = 45 * time.Second

// An errand is a call that tidies up after a caller, and so goes on when the caller stops waiting.
type errand struct {
	call
	client *Client
	timer  timer
	began  instant
	// answer gets the outcome, or ErrUnavailable when the errand has been failing for wait.
	answer mailbox
	wait   time.Duration
	// If set, then gets the outcome whenever it comes, with the client's mutex held.
	then func(*pb.Result, error)
}

// start needs the client's mutex held. With a wait of 0, nobody collects the answer.
func (e *errand) start(c *Client, at instant, wait time.Duration) {
	e.client, e.timer.attend, e.began, e.wait = c, e.attend, at, wait
	e.deadline, e.patience, e.settle = never, mostPatience, e.finish
	c.errands++
	c.link.send(&e.call)
	e.attend(at)
}

func (e *errand) attend(at instant) {
	link, next := e.client.link, e.began+errandLifetime
	if at >= next {
		link.settle(&e.call, nil, link.unavailable())
		return
	}
	if giveUpAt := link.failingSince(&e.call, e.began) + e.wait; e.wait > 0 && at < giveUpAt {
		next = min(next, giveUpAt)
	} else if e.wait > 0 {
		link.post(&e.answer, nil, link.unavailable())
	}
	link.timers.setBy(&e.timer, next)
}

func (e *errand) finish(result *pb.Result, err error) {
	c := e.client
	c.link.timers.clear(&e.timer)
	if e.then != nil {
		e.then(result, err)
	}
	c.link.post(&e.answer, result, err)
	c.errands--
	if c.errands == 0 && c.tidy != nil {
		close(c.tidy)
		c.tidy = nil
	}
}
