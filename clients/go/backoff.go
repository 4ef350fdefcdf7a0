package lockyard

import "time"

// A backoff gives pauses that grow with the length of an outage, however many callers ask.
type backoff struct{ began, latest instant }

const (
	shortestPause = 20 * time.Millisecond
	longestPause  = 500 * time.Millisecond
	calm          = 2 * time.Second // without trouble, after which pauses start short again
)

func (b *backoff) pause(at instant) time.Duration {
	if at-b.latest > calm {
		b.began = at
	}
	b.latest = at
	return min(max((at-b.began)/2, shortestPause), longestPause)
}
