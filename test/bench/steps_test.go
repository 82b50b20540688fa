//go:build bench

package bench

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "gpucloud.dev/cluster-api-provider-gpucloud/api/infrastructure/v1alpha1"
	"gpucloud.dev/cluster-api-provider-gpucloud/test/internal/lab"
)

// watchSteps follows the next machine through the management cluster. Its result ends the watch, and lists when each step was seen.
func (d *demo) watchSteps() func(start time.Time) string {
	var (
		mu       sync.Mutex
		seen     = map[string]time.Time{}
		watchers sync.WaitGroup
	)
	ctx, stop := context.WithCancel(d.ctx)
	for _, list := range []client.ObjectList{&infrav1.GpuMachineList{}, &clusterv1.MachineList{}} {
		d.Expect(d.Management.List(ctx, list, client.InNamespace(lab.Namespace))).To(Succeed())
		changes, err := d.Management.Watch(ctx, list, &client.ListOptions{Namespace: lab.Namespace, Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}})
		d.Expect(err).NotTo(HaveOccurred())
		since := metav1.NewTime(time.Now().Add(-time.Second))
		watchers.Go(func() {
			for change := range changes.ResultChan() {
				mu.Lock()
				if step := stepOf(change.Object, &since); step != "" && seen[step].IsZero() {
					seen[step] = time.Now()
				}
				mu.Unlock()
			}
		})
	}
	return func(start time.Time) string {
		stop()
		watchers.Wait()
		var lines strings.Builder
		for _, step := range slices.SortedFunc(maps.Keys(seen), func(a, b string) int { return seen[a].Compare(seen[b]) }) {
			fmt.Fprintf(&lines, "%5.1f %s\n", seen[step].Sub(start).Seconds(), step)
		}
		return lines.String()
	}
}

// stepOf is how far an object has come, unless it is older than since.
func stepOf(object runtime.Object, since *metav1.Time) string {
	switch m := object.(type) {
	case *clusterv1.Machine:
		switch {
		case m.CreationTimestamp.Before(since):
			return ""
		case len(m.Status.Conditions) > 0:
			return "Cluster API has given the Machine a status"
		case len(m.Finalizers) > 0:
			return "the Machine has its finalizer"
		}
		return "Cluster API has made the Machine"
	case *infrav1.GpuMachine:
		switch {
		case m.CreationTimestamp.Before(since):
			return ""
		case m.Spec.ProviderID != "":
			return "the GpuMachine has its provider ID"
		case m.Spec.Launch != nil:
			return "the launch is recorded"
		case metav1.GetControllerOf(m) != nil:
			return "Cluster API has linked the two"
		}
		return "the pool has made the GpuMachine"
	}
	return ""
}
