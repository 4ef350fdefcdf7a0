// Load takes and releases locks as fast as it can, and prints one JSON line of what it measured.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"lockyard"
)

func main() {
	server := flag.String("server", "127.0.0.1:7420", "the server's address")
	workers := flag.Int("workers", 1, "goroutines that share the client")
	seconds := flag.Float64("seconds", 3, "how long to measure, after a warm-up")
	names := flag.String("names", "distinct", "distinct: a lock for each worker; one: the same for all")
	flag.Parse()
	if err := run(*server, *workers, time.Duration(*seconds*float64(time.Second)), *names); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(server string, workers int, length time.Duration, names string) error {
	if workers < 1 || length <= 0 || names != "distinct" && names != "one" {
		return errors.New("--workers and --seconds must be positive, and --names distinct or one")
	}
	client, err := lockyard.New(lockyard.WithAddresses(server))
	if err != nil {
		return err
	}
	defer client.Close()

	start := time.Now().Add(min(length/2, time.Second))
	prefix := "load/" + rand.Text()[:8]
	times, errs := make([][]time.Duration, workers), make([]error, workers)
	var group sync.WaitGroup
	for i := range workers {
		name := prefix
		if names == "distinct" {
			name = fmt.Sprintf("%s/%d", prefix, i)
		}
		group.Go(func() { times[i], errs[i] = work(client, name, start, start.Add(length)) })
	}
	group.Wait()
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	all := slices.Concat(times...)
	if len(all) == 0 {
		return errors.New("no cycle ended in the time given")
	}
	slices.Sort(all)
	return json.NewEncoder(os.Stdout).Encode(map[string]float64{
		"cycles_per_s": float64(len(all)) / length.Seconds(),
		"p50_ms":       all[len(all)/2].Seconds() * 1000,
		"p99_ms":       all[len(all)*99/100].Seconds() * 1000,
	})
}

// work returns the length of each cycle of lock and release that ended between start and end.
func work(client *lockyard.Client, name string, start, end time.Time) (times []time.Duration, err error) {
	ctx := context.Background()
	for began := time.Now(); began.Before(end); {
		lease, err := client.Lock(ctx, name)
		if err != nil {
			return nil, err
		}
		if err := lease.Release(ctx); err != nil {
			return nil, err
		}
		ended := time.Now()
		if ended.After(start) && ended.Before(end) {
			times = append(times, ended.Sub(began))
		}
		began = ended
	}
	return times, nil
}
