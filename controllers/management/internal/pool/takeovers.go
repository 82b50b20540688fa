package pool

import (
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// takeovers remembers when this process got each pool: on becoming the leader, or later through its watch filter.
type takeovers struct {
	mu sync.Mutex
	at map[client.ObjectKey]time.Time
}

// of gives the now of its first call for a pool.
func (t *takeovers) of(pool client.ObjectKey, now time.Time) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.at == nil {
		t.at = map[client.ObjectKey]time.Time{}
	}
	if _, known := t.at[pool]; !known {
		t.at[pool] = now
	}
	return t.at[pool]
}

func (t *takeovers) forget(pool client.ObjectKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.at, pool)
}
