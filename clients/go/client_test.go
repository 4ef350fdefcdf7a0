package lockyard_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"lockyard"
)

func TestCloseLeavesNoGoroutine(t *testing.T) {
	defer expectNoLeak(t, goleak.IgnoreCurrent())
	client, name := connect(t)
	ctx := context.Background()
	lease := must(client.Lock(ctx, name))
	ended := make(chan error)
	go func() {
		_, err := client.Lock(lease.Context(), name)
		ended <- err
	}()
	go func() {
		for _, err := range client.Watch(ctx, name) {
			if err != nil {
				ended <- err
			}
		}
	}()
	awaitClaims(t, client, name, 1, 1)
	expect(t, client.Close(), nil)
	for range 2 {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			expect(t, err, lockyard.ErrClosed)
		}
	}
	expect(t, context.Cause(lease.Context()), lockyard.ErrLeaseLost)
	expect(t, lease.Release(ctx), lockyard.ErrLeaseLost)
}

func TestCloseLeavesNoGoroutineWhileItSearchesForAServer(t *testing.T) {
	defer expectNoLeak(t, goleak.IgnoreCurrent())
	nowhere := lockyard.WithAddresses("unix:" + filepath.Join(t.TempDir(), "none"))
	client := must(lockyard.New(nowhere, lockyard.WithConnectTimeout(100*time.Millisecond)))
	_, err := client.Lock(t.Context(), "a")
	expect(t, err, lockyard.ErrUnavailable)
	expect(t, client.Close(), nil)
}

func TestADeadlineEndsAWaitWithTheContextsError(t *testing.T) {
	client, name := connect(t)
	must(client.Lock(t.Context(), name))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := client.Lock(ctx, name)
	expect(t, err, context.DeadlineExceeded)
	awaitClaims(t, client, name, 1, 0)
}

func TestALeasesContextKeepsValuesAndOutlivesTheContextThatTookIt(t *testing.T) {
	type key struct{}
	client, name := connect(t)
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "trace"))
	lease := must(client.Lock(ctx, name))
	cancel()
	expect(t, lease.Context().Err(), nil)
	if value := lease.Context().Value(key{}); value != "trace" {
		t.Fatalf("the value is %v", value)
	}
	child, cancel := context.WithTimeout(lease.Context(), generous)
	defer cancel()
	expect(t, lease.Release(child), nil)
	expect(t, context.Cause(child), lockyard.ErrReleased)
}

func TestALeasesContextGivesNoRightToTheLock(t *testing.T) {
	client, name := connect(t)
	lease := must(client.Lock(t.Context(), name))
	_, err := client.Lock(lease.Context(), name, lockyard.Timeout(0))
	expect(t, err, lockyard.ErrBusy)
}

func TestAReleaseIsSentEvenIfItsContextHasEnded(t *testing.T) {
	client, name := connect(t)
	ctx, cancel := context.WithCancel(t.Context())
	lease := must(client.Lock(ctx, name))
	cancel()
	_ = lease.Release(ctx)
	awaitClaims(t, client, name, 0, 0)
}

func TestGoroutinesThatCancelAtRandomExcludeEachOther(t *testing.T) {
	client, name := connect(t)
	var inside, grants atomic.Int32
	var group sync.WaitGroup
	for worker := range 32 {
		group.Go(func() {
			for turn := range 10 {
				patience := time.Duration(turn) * time.Millisecond
				if worker%4 == 0 {
					patience = generous
				}
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				lease, err := client.Lock(ctx, name)
				cancel()
				if err != nil {
					continue
				}
				grants.Add(1)
				if inside.Add(1) != 1 || !must(client.CheckToken(t.Context(), name, lease.Token())) {
					t.Error("a goroutine was not alone in the lock")
				}
				inside.Add(-1)
				if err := lease.Release(t.Context()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	if grants.Load() < 80 {
		t.Errorf("only %d grants, though 80 calls were patient", grants.Load())
	}
	awaitClaims(t, client, name, 0, 0)
}

func TestTextThatIsNotUTF8FailsAlone(t *testing.T) {
	client, name := connect(t)
	_, err := client.Lock(t.Context(), "\xff")
	expect(t, err, lockyard.ErrInvalidArgument)
	_, err = client.Get(t.Context(), "\xff")
	expect(t, err, lockyard.ErrInvalidArgument)
	must(client.Lock(t.Context(), name))
}

func TestBreakingOutOfAWatchEndsIt(t *testing.T) {
	client, name := connect(t)
	defer expectNoLeak(t, goleak.IgnoreCurrent())
	for leader, err := range client.Observe(t.Context(), name) {
		if leader != nil || err != nil {
			t.Fatalf("got %v, %v", leader, err)
		}
		break
	}
}

func TestPrintingShowsNoIdOrPayload(t *testing.T) {
	client, name := connect(t)
	lease := must(client.Lock(t.Context(), name))
	resources := []lockyard.Resource{{Name: "a", Payload: "secret"}}
	for _, verb := range []string{"%v", "%+v", "%#v", "%s"} {
		want := fmt.Sprintf("lease %q with token %d", name, lease.Token())
		if got := fmt.Sprintf(verb, lease); got != want {
			t.Errorf("%s gives %s", verb, got)
		}
		if got := fmt.Sprintf(verb, resources); strings.Contains(got, "secret") {
			t.Errorf("%s gives %s", verb, got)
		}
	}
}

func TestBadSettingsAreInvalidAndShowNoSecret(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty")
	expect(t, os.WriteFile(empty, nil, 0o600), nil)
	for about, option := range map[string]lockyard.Option{
		"no address":        lockyard.WithAddresses(),
		"no port":           lockyard.WithAddresses("localhost"),
		"no path":           lockyard.WithAddresses("unix:"),
		"a database URL":    lockyard.WithAddresses("mysql://root:secret@localhost:3306/locks"),
		"no timeout":        lockyard.WithConnectTimeout(0),
		"a line in the key": lockyard.WithAPIKey("secret\nmore"),
		"an empty key file": lockyard.WithAPIKeyFile(empty),
		"an empty CA":       lockyard.WithServerCA(empty),
		"PEM for a path":    lockyard.WithClientCert("-----BEGIN secret", "-----BEGIN secret"),
		"half a pair":       lockyard.WithClientCert(empty, ""),
	} {
		_, err := lockyard.New(option)
		if !errors.Is(err, lockyard.ErrInvalidArgument) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v", about, err)
		}
	}
	t.Setenv("LOCKYARD_TLS", "yes please")
	_, err := lockyard.New()
	expect(t, err, lockyard.ErrInvalidArgument)
}
