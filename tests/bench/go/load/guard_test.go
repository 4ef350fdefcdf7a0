package main

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"
)

func TestASystemThatGrantsEverythingFailsTheRun(t *testing.T) {
	for name, each := range map[string]struct {
		workload
		workers int
		token   uint64
	}{
		"writers":         {workload{names: "one"}, 4, 0},
		"readers":         {workload{names: "one", reads: 0.95}, 4, 0},
		"slots":           {workload{slots: 3}, 4, 0},
		"a stuck counter": {workload{names: "distinct"}, 1, 7},
	} {
		t.Run(name, func(t *testing.T) {
			each.length = time.Minute
			each.servers, each.connections = []string{"none"}, 1
			lavish := worker{take: func(ctx context.Context, _ string, _ bool) (grant, error) {
				return grant{token: each.token, release: func() error { return nil }}, ctx.Err()
			}}
			_, err := drive(&each.workload, slices.Repeat([]worker{lavish}, each.workers))
			if !errors.Is(err, errExclusion) {
				t.Fatalf("got %v", err)
			}
		})
	}
}
