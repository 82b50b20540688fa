package machine

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "gpucloud.dev/cluster-api-provider-gpucloud/api/infrastructure/v1alpha1"
)

func TestAMachineThatArrivesAtAnOldLeaderGetsAWholeWindow(t *testing.T) {
	now := time.Now()
	var calls callLog
	moved := &machine{GpuMachine: &infrav1.GpuMachine{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now)}}}
	calls.takeOver(moved.key(), now.Add(-time.Hour))
	NewWithT(t).Expect(calls.lastOf(moved).sentAt).To(Equal(now))
}

func TestAMachineFromAnotherWatchFilterGetsAWholeWindow(t *testing.T) {
	w := newWorld(t, losesRequest, landsLate)
	old := w.reconciler
	w.restart()
	next := w.reconciler
	next.WatchFilter = "west"
	w.reconcile()

	// The old manager's last call is long after the attempt's start, and the next one's.
	w.reconciler = old
	w.reconcile()
	w.clock.Step(10 * window)
	w.reconcile()

	relabelled := w.gpuMachine()
	relabelled.Labels[clusterv1.WatchLabel] = "west"
	w.Expect(w.api.Update(w.ctx, relabelled)).To(Succeed())
	w.reconciler = next
	w.deleteMachine()
	w.runFor(2 * window)
	w.Expect(w.gpuMachine()).To(BeNil())
	w.Expect(w.backend.instances).To(BeEmpty())
}
