package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"lockyard"
	pb "lockyard/lockyardv1"
)

const (
	kinds                 = 4
	resourcesPerConfigure = 1000
)

// A client is the shipped Go client, with a channel for the calls that it leaves to the stubs.
type client struct {
	*lockyard.Client
	channel *grpc.ClientConn
	*workload
}

func dialClient(w *workload, address string) (connection, error) {
	shipped, err := lockyard.New(lockyard.WithAddresses(address))
	if err != nil {
		return nil, err
	}
	channel, err := dial(address)
	return &client{shipped, channel, w}, err
}

func (c *client) Close() error { return errors.Join(c.Client.Close(), c.channel.Close()) }

func (c *client) worker(index int) (worker, error) {
	if c.pooled() {
		return c.borrower(index)
	}
	taker, act := &actor{client: c, index: index}, actions[c.action]
	return worker{take: func(ctx context.Context, name string, read bool) (grant, error) {
		if read {
			return granted(c.RLock(ctx, name))
		}
		return act(taker, ctx, name)
	}}, nil
}

func granted(lease *lockyard.Lease, err error) (grant, error) {
	if err != nil {
		return grant{}, err
	}
	return grant{token: lease.Token(), release: func() error { return lease.Release(context.Background()) }}, nil
}

func (c *client) borrower(index int) (worker, error) {
	if index == 0 {
		if err := c.createPool(); err != nil {
			return worker{}, err
		}
	}
	var options []lockyard.CheckoutOption
	if c.resources > 0 {
		// From the far end, which is the worst case for a search in order.
		labels := labelsOf(c.resources - 1 - index%c.resources)
		options = append(options, lockyard.Labels(map[string]string{c.label: labels[c.label]}))
	}
	return worker{take: func(ctx context.Context, pool string, _ bool) (grant, error) {
		lease, err := c.Checkout(ctx, pool, options...)
		lent, err := granted(lease, err)
		if err == nil && c.resources > 0 {
			lent.resource = lease.Resources()[0].Name
		}
		return lent, err
	}}, nil
}

func labelsOf(resource int) map[string]string {
	return map[string]string{"kind": strconv.Itoa(resource % kinds), "serial": strconv.Itoa(resource)}
}

func (c *client) createPool() error {
	configure := func(spec *pb.PoolSpec) error {
		spec.Name = c.prefix
		request := &pb.ConfigureRequest{Pools: []*pb.PoolSpec{spec}}
		_, err := pb.NewPoolServiceClient(c.channel).Configure(context.Background(), request)
		return err
	}
	if c.slots > 0 {
		return configure(&pb.PoolSpec{Settings: &pb.PoolSettings{MaxSize: new(uint32(c.slots))}})
	}
	for first := 0; first < c.resources; first += resourcesPerConfigure {
		spec := &pb.PoolSpec{}
		for i := first; i < min(first+resourcesPerConfigure, c.resources); i++ {
			resource := &pb.ResourceSpec{Name: "r" + strconv.Itoa(i), Labels: &pb.Labels{Labels: labelsOf(i)}}
			spec.Resources = append(spec.Resources, resource)
		}
		if err := configure(spec); err != nil {
			return err
		}
	}
	return nil
}

// keep takes a lease for each worker, lets the client renew them all, and counts those it loses.
func keep(w *workload) (figures, error) {
	shipped, err := lockyard.New(lockyard.WithAddresses(w.servers...))
	if err != nil {
		return nil, err
	}
	defer shipped.Close()
	ctx, leases := context.Background(), make([]*lockyard.Lease, w.workers)
	acquiring, err := forEach(len(leases), func(i int) (err error) {
		leases[i], err = shipped.Lock(ctx, w.nameOf(i), lockyard.TTL(w.ttl))
		return err
	})
	if err != nil {
		return nil, err
	}
	time.Sleep(w.length)
	var lost atomic.Int64
	releasing, err := forEach(len(leases), func(i int) error {
		err := leases[i].Release(ctx)
		if errors.Is(err, lockyard.ErrLeaseLost) {
			lost.Add(1)
			return nil
		}
		return err
	})
	return figures{"lost": lost.Load(), "acquire_s": acquiring.Seconds(), "release_s": releasing.Seconds()}, err
}

// forEach does count steps, a thousand at a time, and returns how long they took.
func forEach(count int, step func(i int) error) (time.Duration, error) {
	began, errs := time.Now(), make([]error, 1000)
	var group sync.WaitGroup
	for lane := range errs {
		group.Go(func() {
			for i := lane; i < count && errs[lane] == nil; i += len(errs) {
				errs[lane] = step(i)
			}
		})
	}
	group.Wait()
	return time.Since(began), cmp.Or(errs...)
}
