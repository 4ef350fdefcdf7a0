package main

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	recipe "go.etcd.io/etcd/client/v3/experimental/recipes"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"go.uber.org/zap"
)

type etcd struct {
	*clientv3.Client
	*workload
	session *concurrency.Session
}

func dialEtcd(w *workload, address string) (connection, error) {
	config := clientv3.Config{Endpoints: []string{address}, DialTimeout: 5 * time.Second, Logger: zap.NewNop()}
	client, err := clientv3.New(config)
	return &etcd{Client: client, workload: w}, err
}

func (e *etcd) worker(int) (worker, error) {
	// Mutex and the Lock service name their key after the lease, so workers that shared one would
	// all hold the same lock. Everywhere else one lease serves the whole connection.
	if e.session == nil || e.names == "one" && e.reads == 0 {
		var err error
		if e.session, err = concurrency.NewSession(e.Client); err != nil {
			return worker{}, err
		}
	}
	// Waits run to their end, so that no key is left to expire during a later run.
	ctx, session := context.Background(), e.session
	service := v3lockpb.NewLockClient(e.ActiveConnection())
	return worker{take: func(_ context.Context, name string, read bool) (grant, error) {
		switch {
		case e.unary:
			held, err := service.Lock(ctx, &v3lockpb.LockRequest{Name: []byte(name), Lease: int64(session.Lease())})
			return grant{release: func() error {
				_, err := service.Unlock(ctx, &v3lockpb.UnlockRequest{Key: held.Key})
				return err
			}}, err
		case read:
			mutex := recipe.NewRWMutex(session, name)
			return grant{release: mutex.RUnlock}, mutex.RLock()
		case e.reads > 0:
			mutex := recipe.NewRWMutex(session, name)
			return grant{release: mutex.Unlock}, mutex.Lock()
		default:
			mutex := concurrency.NewMutex(session, name)
			return grant{release: func() error { return mutex.Unlock(ctx) }}, mutex.Lock(ctx)
		}
	}}, nil
}
