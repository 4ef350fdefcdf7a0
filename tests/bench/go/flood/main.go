// Flood offers Lockyard unary acquires of ever-new names by the clock, without waiting for answers,
// and releases each grant. It prints one line of JSON once every call has ended.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "lockyard/lockyardv1"
)

const (
	// A little more than the server lets a connection have open, so that the server sets the bound.
	openPerConnection = 2100
	// Calls that could not be sent for longer are given up.
	stale = time.Second
)

type tally struct {
	granted, refused, dropped, failed atomic.Int64
	firstFailure                      string
}

func (t *tally) cycle(locks pb.LockServiceClient, name string) {
	_, err := locks.Acquire(context.Background(), &pb.AcquireRequest{Name: name, RequestId: name})
	switch status.Code(err) {
	case codes.OK:
		t.granted.Add(1)
		if _, err := locks.Release(context.Background(), &pb.ReleaseRequest{Name: name, LeaseId: name}); err != nil {
			t.fail(err)
		}
	case codes.ResourceExhausted:
		t.refused.Add(1)
	case codes.Canceled:
		t.dropped.Add(1)
	default:
		t.fail(err)
	}
}

func (t *tally) fail(err error) {
	if t.failed.Add(1) == 1 {
		t.firstFailure = err.Error()
	}
}

func main() {
	server := flag.String("server", "", "HOST:PORT")
	rate := flag.Float64("rate", 1000, "acquires a second")
	seconds := flag.Float64("seconds", 3, "for how long")
	connections := flag.Int("connections", 1, "that share them")
	flag.Parse()

	var clients []pb.LockServiceClient
	for range *connections {
		channel, err := grpc.NewClient("passthrough:///"+*server, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			log.Fatal(err)
		}
		clients = append(clients, pb.NewLockServiceClient(channel))
	}
	var counts tally
	var calls sync.WaitGroup
	open, began, sent := make(chan struct{}, *connections*openPerConnection), time.Now(), 0
	for serial := 0; time.Since(began).Seconds() < *seconds; time.Sleep(time.Millisecond) {
		passed := time.Since(began)
		serial = max(serial, int((passed-stale).Seconds()**rate))
		for ; serial < int(passed.Seconds()**rate) && len(open) < cap(open); serial++ {
			open <- struct{}{}
			sent++
			client, name := clients[serial%len(clients)], "flood/"+strconv.Itoa(serial)
			calls.Go(func() {
				counts.cycle(client, name)
				<-open
			})
		}
	}
	stopped := time.Now()
	figures := map[string]any{"sent": sent, "granted": counts.granted.Load(), "refused": counts.refused.Load(), "dropped": counts.dropped.Load()}
	calls.Wait()
	figures["recovery_s"] = time.Since(stopped).Seconds()
	figures["failed"], figures["first_failure"] = counts.failed.Load(), counts.firstFailure
	if err := json.NewEncoder(os.Stdout).Encode(figures); err != nil {
		log.Fatal(err)
	}
}
