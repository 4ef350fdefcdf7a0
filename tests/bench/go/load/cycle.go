package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"
)

// A connection is one client of the system under load.
type connection interface {
	// worker is called for every worker before any of them starts.
	worker(index int) (worker, error)
	Close() error
}

type worker struct {
	// take may give up a wait when the context ends.
	take func(ctx context.Context, name string, read bool) (grant, error)
	// done, if set, is called after the last cycle.
	done func()
}

type grant struct {
	token    uint64 // 0 if there is none
	resource string
	release  func() error
}

type figures map[string]any

// A run counts the cycles that end between start and end.
type run struct {
	*workload
	start, end time.Time
	guards     sync.Map
}

type timings struct{ cycles, handOffs []time.Duration }

func cycle(w *workload) (figures, error) {
	connections := make([]connection, w.connections)
	for i := range connections {
		opened, err := drivers[w.driver](w, w.servers[i%len(w.servers)])
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		connections[i] = opened
	}
	workers := make([]worker, w.workers)
	for i := range workers {
		var err error
		if workers[i], err = connections[i%len(connections)].worker(i); err != nil {
			return nil, err
		}
	}
	return drive(w, workers)
}

func drive(w *workload, workers []worker) (figures, error) {
	start := time.Now().Add(w.warmUp)
	r := &run{workload: w, start: start, end: start.Add(w.length)}
	ctx, stop := context.WithDeadline(context.Background(), r.end)
	defer stop()
	timed, ended := make([]timings, len(workers)), make(chan error, len(workers))
	for i, each := range workers {
		go func() { ended <- r.work(ctx, i, each, &timed[i]) }()
	}
	for range workers {
		if err := <-ended; err != nil {
			return nil, err
		}
	}
	return r.summarize(timed)
}

func (r *run) work(ctx context.Context, index int, w worker, timed *timings) error {
	if w.done != nil {
		defer w.done()
	}
	stem, shared := r.nameOf(index), r.names == "one" || r.pooled()
	own := r.guardOf(stem)
	for n, began := 0, time.Now(); began.Before(r.end); n++ {
		name, guarded := stem, own
		if r.names == "fresh" && !shared {
			name, guarded = stem+"-"+strconv.Itoa(n), &guard{}
		}
		read := r.reads > 0 && rand.Float64() < r.reads
		granted, err := w.take(ctx, name, read)
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if granted.resource != "" {
			guarded = r.guardOf(granted.resource)
		}
		handOff, err := guarded.enter(index, read, granted.token)
		if err != nil {
			return err
		}
		if r.hold > 0 {
			// Uneven, so that releases do not fall in step with a server's polling.
			time.Sleep(r.hold/2 + rand.N(r.hold))
		} else if shared {
			// Lets a wrong grant that has arrived too be seen beside this one.
			runtime.Gosched()
		}
		guarded.leave(index)
		if err := granted.release(); err != nil {
			return err
		}
		now := time.Now()
		if now.After(r.start) && now.Before(r.end) {
			timed.cycles = append(timed.cycles, now.Sub(began))
			if handOff > 0 {
				timed.handOffs = append(timed.handOffs, handOff)
			}
		}
		began = now
	}
	return nil
}

func (w *workload) nameOf(worker int) string {
	if w.names == "one" || w.pooled() {
		return w.prefix
	}
	return w.prefix + "-" + strconv.Itoa(worker)
}

func (r *run) guardOf(name string) *guard {
	found, _ := r.guards.LoadOrStore(name, &guard{slots: r.slots})
	return found.(*guard)
}

func (r *run) summarize(timed []timings) (figures, error) {
	var all timings
	byServer := make([]int, len(r.servers))
	for i, each := range timed {
		all.cycles = append(all.cycles, each.cycles...)
		all.handOffs = append(all.handOffs, each.handOffs...)
		byServer[i%r.connections%len(r.servers)] += len(each.cycles)
	}
	if len(all.cycles) == 0 {
		return nil, errors.New("no cycle ended in the time given")
	}
	found := figures{"cycles_per_s": float64(len(all.cycles)) / r.length.Seconds(), "cycles_by_server": byServer}
	for prefix, times := range map[string][]time.Duration{"": all.cycles, "hand_off_": all.handOffs} {
		if slices.Sort(times); len(times) > 0 {
			found[prefix+"p50_ms"] = float64(times[len(times)/2]) / 1e6
			found[prefix+"p99_ms"] = float64(times[len(times)*99/100]) / 1e6
		}
	}
	return found, nil
}
