package ec2

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "gpucloud.dev/cluster-api-provider-gpucloud/api/infrastructure/v1alpha1"
	"gpucloud.dev/cluster-api-provider-gpucloud/test/internal/ec2sim"
	"gpucloud.dev/cluster-api-provider-gpucloud/test/internal/rig"
)

// newShard is a cluster with a pool of one, labelled for the manager of this filter.
func newShard(t *testing.T, filter string) *site {
	s := newSite(t, ec2sim.Behavior{})
	s.AddControlPlane(plain)
	s.AddPool(pool, 1, anL4)
	s.handTo(filter)
	return s
}

// handTo sets the labels that the manual asks for.
func (s *site) handTo(filter string) {
	label := func(object *metav1.ObjectMeta) { metav1.SetMetaDataLabel(object, clusterv1.WatchLabel, filter) }
	rig.Edit(s.Cluster, rig.ClusterName, func(c *clusterv1.Cluster) { label(&c.ObjectMeta) })
	rig.Edit(s.Cluster, rig.ClusterName, func(c *infrav1.GpuCluster) { label(&c.ObjectMeta) })
	rig.Edit(s.Cluster, s.Namespace, func(m *infrav1.GpuMachine) { label(&m.ObjectMeta) })
	rig.Edit(s.Cluster, pool, func(p *infrav1.GpuMachinePool) { label(&p.ObjectMeta) })
}

func TestEachManagerKeepsToItsWatchFilter(t *testing.T) {
	g := NewWithT(t)
	g.Expect(shared.Manager.Kill()).To(Succeed())
	g.Expect(shared.Manager.Start("--watch-filter=east")).To(Succeed())
	east, west := newShard(t, "east"), newShard(t, "west")
	defer east.restartManager()
	east.awaitPool(1)
	g.Consistently(func() []ec2sim.Call { return west.aws.Calls() }, 2*time.Second).Should(BeEmpty())
	g.Expect(west.GpuMachines(pool)).To(BeEmpty())

	second, err := shared.SecondManager("--watch-filter=west")
	g.Expect(err).NotTo(HaveOccurred())
	defer func() { g.Expect(second.Kill()).To(Succeed()) }()
	west.awaitPool(1)
	for _, s := range []*site{east, west} {
		s.finish()
		g.Expect(s.aws.Instances()).To(HaveLen(2))
	}
}

func TestARunningPoolTakesItsMachinesToItsNewManager(t *testing.T) {
	s := newSite(t, ec2sim.Behavior{})
	s.AddControlPlane(plain)
	s.AddPool(pool, 2, anL4)
	s.awaitPool(2)
	s.Expect(shared.Manager.Kill()).To(Succeed())
	s.Expect(shared.Manager.Start("--watch-filter=east")).To(Succeed())
	defer s.restartManager()

	s.handTo("east")
	s.Scale(pool, 1)
	s.Eventually(func() []infrav1.GpuMachine { return s.GpuMachines(pool) }).Should(HaveLen(1))
	s.finish()
	s.Expect(s.aws.Instances()).To(HaveLen(3))
}
