// Load drives Lockyard or etcd with one workload, checks exclusion, and prints one line of JSON.
package main

import (
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// Each workload is a set of flags. The Curator program is given the same ones.
//
//go:embed workloads.json
var workloads []byte

type workload struct {
	servers              []string
	driver, action       string
	names, label         string
	unary                bool
	workers, connections int
	slots, resources     int
	count                int
	reads                float64
	hold, ttl            time.Duration
	warmUp, length       time.Duration
	// Starts every name, so that runs never meet. It is also the pool's name.
	prefix string
}

func (w *workload) pooled() bool { return w.slots > 0 || w.resources > 0 }

var drivers = map[string]func(w *workload, address string) (connection, error){
	"client": dialClient,
	"stubs":  dialStubs,
	"etcd":   dialEtcd,
}

func main() {
	w, err := parse()
	exitOn(err)
	// The stubs and etcd's recipes wait for ever on a server that has stopped answering.
	time.AfterFunc(w.warmUp+w.length+2*time.Minute, func() { exitOn(errors.New("the run did not end")) })
	measure := cycle
	if w.action == "keep" {
		measure = keep
	}
	figures, err := measure(w)
	exitOn(err)
	exitOn(json.NewEncoder(os.Stdout).Encode(figures))
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func parse() (*workload, error) {
	var presets map[string]map[string]any
	if err := json.Unmarshal(workloads, &presets); err != nil {
		return nil, err
	}
	w := &workload{prefix: "bench-" + rand.Text()[:8]}
	server := flag.String("server", "", "HOST:PORT, or several with commas, which share the connections")
	preset := flag.String("workload", "", "defaults for the other flags: "+choices(presets))
	seconds := flag.Float64("seconds", 3, "how long to measure")
	warmUp := flag.Float64("warm-up", 0.5, "seconds of load before that")
	flag.StringVar(&w.driver, "driver", "client", "client (the shipped one), stubs (on the stream) or etcd")
	flag.BoolVar(&w.unary, "unary", false, "plain unary calls: Lockyard's stubs, or etcd's Lock service")
	flag.IntVar(&w.workers, "workers", 1, "goroutines")
	flag.IntVar(&w.connections, "connections", 1, "clients that share the workers, at least one for each server")
	flag.StringVar(&w.names, "names", "distinct", "distinct (a lock for each worker), one, or fresh (new in each cycle)")
	flag.Float64Var(&w.reads, "reads", 0, "the share of cycles that read")
	flag.IntVar(&w.slots, "slots", 0, "use a pool of this many slots")
	flag.IntVar(&w.resources, "resources", 0, "use a pool of this many labelled resources")
	flag.StringVar(&w.label, "label", "kind", "ask for a kind, which a quarter of the resources have, or a serial, which one has")
	flag.DurationVar(&w.hold, "hold", 0, "the mean time between a grant and its release")
	flag.StringVar(&w.action, "action", "lock", "what the shipped client does in a cycle: "+choices(actions)+"; or keep, a lease for each worker")
	flag.IntVar(&w.count, "count", 2, "the names of action multi, or the watchers of action watch")
	flag.DurationVar(&w.ttl, "ttl", time.Minute, "the TTL of action keep")
	flag.Parse()

	defaults, known := presets[*preset]
	if !known && *preset != "" {
		return nil, errors.New("--workload must be one of " + choices(presets))
	}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		if err := flag.Set(name, fmt.Sprint(value)); err != nil {
			return nil, err
		}
	}
	w.servers = strings.Split(*server, ",")
	w.connections = max(w.connections, len(w.servers))
	w.length, w.warmUp = time.Duration(*seconds*1e9), time.Duration(*warmUp*1e9)
	if w.unary && w.driver == "client" {
		w.driver = "stubs"
	}
	return w, w.check()
}

func (w *workload) check() error {
	switch {
	case slices.Contains(w.servers, ""):
		return errors.New("--server is required")
	case drivers[w.driver] == nil:
		return errors.New("--driver must be one of " + choices(drivers))
	case actions[w.action] == nil && w.action != "keep":
		return errors.New("--action must be keep or one of " + choices(actions))
	case !slices.Contains([]string{"distinct", "one", "fresh"}, w.names):
		return errors.New("--names must be distinct, one or fresh")
	case w.label != "kind" && w.label != "serial":
		return errors.New("--label must be kind or serial")
	case w.length <= 0 || w.count < 1 || w.workers < w.connections:
		return errors.New("--seconds and --count must be positive, and each connection needs a worker")
	case w.driver != "client" && (w.pooled() || w.action != "lock"):
		return errors.New("pools and actions need the shipped client")
	case w.action != "lock" && (w.pooled() || w.reads > 0):
		return errors.New("actions take neither a pool nor --reads")
	case w.action == "watch" && w.names != "distinct":
		return errors.New("action watch needs --names distinct")
	case w.driver == "etcd" && w.unary && w.reads > 0:
		return errors.New("etcd's Lock service has no read locks")
	}
	return nil
}

func choices[V any](of map[string]V) string {
	return strings.Join(slices.Sorted(maps.Keys(of)), ", ")
}
