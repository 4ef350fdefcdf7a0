package main

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

var errExclusion = errors.New("exclusion is broken")

// A guard checks one lock, resource or pool of slots. A worker is inside from the arrival of its
// grant until just before it sends the release.
type guard struct {
	slots int

	mutex                  sync.Mutex
	inside                 int
	writing                bool
	lastToken, writerToken uint64
	leaver                 int
	left                   time.Time
}

// enter returns the hand-off: for a writer that follows another worker, the time since that one left.
func (g *guard) enter(worker int, read bool, token uint64) (handOff time.Duration, err error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	write := !read && g.slots == 0
	g.inside++
	if g.inside > 1 && (write || g.writing) || g.slots > 0 && g.inside > g.slots {
		return 0, fmt.Errorf("%w: %d holders at once", errExclusion, g.inside)
	}
	if token != 0 && (token <= g.writerToken || write && token <= g.lastToken) {
		return 0, fmt.Errorf("%w: token %d came after %d", errExclusion, token, g.lastToken)
	}
	g.writing, g.lastToken = write, max(g.lastToken, token)
	if write {
		g.writerToken = token
		if worker != g.leaver && !g.left.IsZero() {
			handOff = time.Since(g.left)
		}
	}
	return handOff, nil
}

func (g *guard) leave(worker int) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.inside--
	g.writing, g.leaver, g.left = false, worker, time.Now()
}
