package machine

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/event"
)

func TestOnlyAnEditThatALaunchReadsWakesWaitingMachines(t *testing.T) {
	g := NewWithT(t)
	wakes := func(spec clusterv1.MachinePoolSpec) bool {
		return wishChanged.Update(event.UpdateEvent{ObjectOld: &clusterv1.MachinePool{}, ObjectNew: &clusterv1.MachinePool{Spec: spec}})
	}
	var withData clusterv1.MachinePoolSpec
	withData.Template.Spec.Bootstrap.DataSecretName = new("data")
	g.Expect(wakes(withData)).To(BeTrue())
	g.Expect(wakes(clusterv1.MachinePoolSpec{FailureDomains: []string{"us-east-1a"}})).To(BeTrue())
	g.Expect(wakes(clusterv1.MachinePoolSpec{ProviderIDList: []string{"fake://place-1"}, Replicas: new(int32(2))})).To(BeFalse())
}
