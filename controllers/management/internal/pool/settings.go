package pool

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// passOnFilter hands a pool's GpuMachines to the manager that has the pool. One that no manager watched would never give up its instance.
func (r *reconciler) passOnFilter(ctx context.Context, d *decision) error {
	filter, labelled := d.pool.Labels[clusterv1.WatchLabel]
	for _, p := range d.pairs {
		if !labelled || p.Labels[clusterv1.WatchLabel] == filter {
			continue
		}
		edited := p.DeepCopy()
		metav1.SetMetaDataLabel(&edited.ObjectMeta, clusterv1.WatchLabel, filter)
		if err := r.client.Patch(ctx, edited, client.MergeFrom(p.GpuMachine)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("copying the pool's watch filter to GpuMachine %s: %w", p.Name, err)
		}
	}
	return nil
}

// passOnSettings copies what Cluster API leaves out of a pool's Machines. Leaving ones get it too, so that
// setting a timeout ends a drain that is stuck.
func (r *reconciler) passOnSettings(ctx context.Context, d *decision) error {
	for i, p := range d.pairs {
		if p.machine == nil {
			continue
		}
		spec := &p.machine.Spec
		minReady, deletion := spec.MinReadySeconds, spec.Deletion
		if d.machinePool != nil {
			minReady, deletion = d.template().MinReadySeconds, d.template().Deletion
		}
		// Cluster API's webhook would put its default back.
		deletion.NodeDeletionTimeoutSeconds = cmp.Or(deletion.NodeDeletionTimeoutSeconds, spec.Deletion.NodeDeletionTimeoutSeconds)
		if d.input.Members[i].State.HasEnded() {
			// Its pods are dead already, and a disruption budget would guard them for ever.
			deletion.NodeDrainTimeoutSeconds, deletion.NodeVolumeDetachTimeoutSeconds = ptr.To[int32](1), ptr.To[int32](1)
		}
		if ptr.Equal(minReady, spec.MinReadySeconds) && equality.Semantic.DeepEqual(deletion, spec.Deletion) {
			continue
		}
		edited := *p.machine
		edited.Spec.MinReadySeconds, edited.Spec.Deletion = minReady, deletion
		// The reply is read into the object that is sent, which must share nothing with the cache.
		if err := r.client.Patch(ctx, edited.DeepCopy(), client.MergeFrom(p.machine)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("copying the pool's timeouts to Machine %s: %w", edited.Name, err)
		}
	}
	return nil
}
