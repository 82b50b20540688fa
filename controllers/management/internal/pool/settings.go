package pool

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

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
