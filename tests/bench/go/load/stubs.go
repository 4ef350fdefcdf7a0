package main

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "lockyard/lockyardv1"
)

// Fixed windows spare both sides the pings that estimate bandwidth.
const windowBytes = 1 << 22

func dial(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(windowBytes),
		grpc.WithStaticConnWindowSize(windowBytes))
}

// stubs calls Lockyard with generated code alone: no renewal, no retry, no clock.
type stubs struct {
	*grpc.ClientConn
	locks pb.LockServiceClient
	unary bool
	// A worker's next call, or nil when it has ended.
	calls chan *pb.Call
	// By worker, whose place here is the tag of its calls.
	results []chan *pb.Result
}

func dialStubs(w *workload, address string) (connection, error) {
	channel, err := dial(address)
	if err != nil {
		return nil, err
	}
	s := &stubs{ClientConn: channel, locks: pb.NewLockServiceClient(channel), unary: w.unary}
	if s.unary {
		return s, nil
	}
	s.calls = make(chan *pb.Call, w.workers)
	stream, err := s.locks.Stream(context.Background())
	if err == nil {
		go func() { exitOn(s.pump(stream)) }()
	}
	return s, err
}

// pump answers each frame of results with one frame: the next call of every worker that it woke.
func (s *stubs) pump(stream pb.LockService_StreamClient) error {
	// The first call also shows that all workers have been added.
	s.calls <- <-s.calls
	for awake, live := len(s.results), len(s.results); ; {
		frame := &pb.StreamRequest{Calls: make([]*pb.Call, 0, awake)}
		for range awake {
			if call := <-s.calls; call != nil {
				frame.Calls = append(frame.Calls, call)
			} else if live--; live == 0 {
				return nil
			}
		}
		if len(frame.Calls) > 0 {
			if err := stream.Send(frame); err != nil {
				return err
			}
		}
		answer, err := stream.Recv()
		if err != nil {
			return err
		}
		awake = len(answer.Results)
		for _, result := range answer.Results {
			s.results[result.Tag] <- result
		}
	}
}

func (s *stubs) worker(int) (worker, error) {
	call, done := s.callUnary, func() {}
	if !s.unary {
		tag, results := uint64(len(s.results)), make(chan *pb.Result, 1)
		s.results = append(s.results, results)
		done = func() { s.calls <- nil }
		call = func(request *pb.Call) (*pb.Lease, error) {
			request.Tag = tag
			s.calls <- request
			result := <-results
			if failure := result.GetError(); failure != nil {
				return nil, errors.New(failure.Message)
			}
			return result.GetLease(), nil
		}
	}
	stem, count := rand.Text()[:16], 0
	return worker{done: done, take: func(_ context.Context, name string, read bool) (grant, error) {
		count++
		acquire := &pb.AcquireRequest{Name: name, RequestId: stem + strconv.Itoa(count), Owner: "load"}
		if read {
			acquire.Mode = pb.Mode_MODE_READ
		}
		lease, err := call(&pb.Call{Request: &pb.Call_Acquire{Acquire: acquire}})
		return grant{token: lease.GetFencingToken(), release: func() error {
			release := &pb.ReleaseRequest{Name: name, LeaseId: lease.LeaseId}
			_, err := call(&pb.Call{Request: &pb.Call_Release{Release: release}})
			return err
		}}, err
	}}, nil
}

func (s *stubs) callUnary(call *pb.Call) (*pb.Lease, error) {
	if release := call.GetRelease(); release != nil {
		_, err := s.locks.Release(context.Background(), release)
		return nil, err
	}
	answer, err := s.locks.Acquire(context.Background(), call.GetAcquire())
	return answer.GetLease(), err
}
