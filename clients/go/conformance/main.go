// Conformance is the Go client's driver. Its protocol is in docs/writing-a-client.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"

	"lockyard"
)

type object = map[string]any

type driver struct {
	// Each is keyed by the id of a command.
	clients, leases, cancels sync.Map

	outMu sync.Mutex
	out   *json.Encoder
}

func main() {
	d := &driver{out: json.NewEncoder(os.Stdout)}
	var running sync.WaitGroup
	for in := json.NewDecoder(os.Stdin); ; {
		c := new(command)
		if err := in.Decode(c); err == io.EOF {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		ctx, cancel := context.WithCancel(context.Background())
		d.cancels.Store(c.ID, cancel)
		running.Go(func() {
			defer d.cancels.Delete(c.ID)
			defer cancel()
			if result, err := d.run(ctx, c); err != nil {
				d.emit(object{"id": c.ID, "error": describe(err)})
			} else {
				d.emit(object{"id": c.ID, "ok": result})
			}
		})
	}
	for _, client := range d.clients.Range {
		running.Go(func() { client.(*lockyard.Client).Close() })
	}
	running.Wait()
}

func (d *driver) emit(line object) {
	d.outMu.Lock()
	defer d.outMu.Unlock()
	if err := d.out.Encode(line); err != nil {
		log.Fatal(err)
	}
}

func find[T any](among *sync.Map, id int) T {
	value, _ := among.Load(id)
	found, _ := value.(T)
	return found
}

var kinds = map[error]string{
	lockyard.ErrBusy:             "Busy",
	lockyard.ErrLeaseLost:        "LeaseLost",
	lockyard.ErrDeadlock:         "Deadlock",
	lockyard.ErrUnavailable:      "Unavailable",
	lockyard.ErrInvalidArgument:  "InvalidArgument",
	lockyard.ErrNotFound:         "NotFound",
	lockyard.ErrPermissionDenied: "PermissionDenied",
	lockyard.ErrLimitExceeded:    "LimitExceeded",
	context.Canceled:             "Cancelled",
}

func describe(err error) object {
	description := object{"kind": "Other", "message": err.Error()}
	for kind, name := range kinds {
		if errors.Is(err, kind) {
			description["kind"] = name
		}
	}
	if busy, ok := errors.AsType[*lockyard.Error](err); ok && busy.Kind == lockyard.ErrBusy {
		description["holders"] = holders(busy.Holders)
	}
	return description
}

func holders(claims []lockyard.Claim) []object {
	all := []object{}
	for _, c := range claims {
		all = append(all, object{"owner": c.Owner, "mode": c.Mode, "token": c.Token, "value": c.Value})
	}
	return all
}

func leader(l *lockyard.Leader) object {
	if l == nil {
		return nil
	}
	return object{"value": l.Value, "owner": l.Owner, "token": l.Token}
}
