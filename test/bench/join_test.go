//go:build bench

package bench

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	gpucloudv1 "gpucloud.dev/cluster-api-provider-gpucloud/api/gpucloud/v1"
	infrav1 "gpucloud.dev/cluster-api-provider-gpucloud/api/infrastructure/v1alpha1"
	"gpucloud.dev/cluster-api-provider-gpucloud/test/internal/lab"
)

// demo is the running lab.
type demo struct {
	*WithT
	*lab.Lab

	ctx context.Context
}

// TestLabJoin joins one of the demo's Thors through its pool, and then by hand. Both find it as the provider's cleanup left it.
func TestLabJoin(t *testing.T) {
	overhead := atMost(t, 1.3, "A prepared host from scale-up to Node Ready, against a bare kubeadm join")
	d := openDemo(t)
	host := d.freeAThor()

	steps := d.watchSteps()
	start := time.Now()
	d.scaleThors(5)
	d.awaitReadyNode(client.MatchingLabels{gpucloudv1.HostLabel: host.Name})
	ours := time.Since(start).Seconds()
	t.Log("through the pool:\n" + steps(start) + d.timeline(host, start))

	d.Expect(d.freeAThor()).To(Equal(host), "the newest machine should go first")
	bare := d.joinByHand(t, host)
	overhead.is(ours/bare, "%.1f s against %.1f s", ours, bare)
}

// openDemo leaves the lab up only if it found it up.
func openDemo(t *testing.T) *demo {
	l, err := lab.New(t.Output())
	d := &demo{WithT: NewWithT(t), Lab: l, ctx: context.Background()} // The test's own context ends before its cleanups.
	d.Expect(err).NotTo(HaveOccurred())
	d.SetDefaultEventuallyTimeout(10 * time.Minute)
	d.SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	wasUp, err := d.IsUp(d.ctx)
	d.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() {
		if wasUp {
			d.Expect(d.Up(d.ctx)).To(Succeed())
		} else {
			d.Expect(d.Down(d.ctx)).To(Succeed())
		}
	})
	d.Expect(d.Up(d.ctx)).To(Succeed())
	return d
}

func (d *demo) scaleThors(replicas int) {
	pool := &clusterv1.MachinePool{ObjectMeta: metav1.ObjectMeta{Namespace: lab.Namespace, Name: "thor"}}
	d.Expect(d.Management.Patch(d.ctx, pool, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)))).To(Succeed())
}

// freeAThor returns once the host is clean and the lab is quiet.
func (d *demo) freeAThor() (free lab.Host) {
	settled := func() error { return d.PoolsSettled(d.ctx) }
	d.Eventually(settled).WithPolling(time.Second).Should(Succeed())
	d.scaleThors(4)
	d.Eventually(func() bool {
		return slices.ContainsFunc(lab.Fleet(), func(host lab.Host) bool {
			free = host
			gpuHost := host.GpuHost()
			return d.Management.Get(d.ctx, client.ObjectKeyFromObject(gpuHost), gpuHost) == nil && gpuHost.Status.State == infrav1.HostAvailable
		})
	}).WithPolling(time.Second).Should(BeTrue())
	d.Eventually(settled).WithPolling(time.Second).Should(Succeed())
	time.Sleep(10 * time.Second)
	return free
}

func (d *demo) awaitReadyNode(labels client.MatchingLabels) {
	d.Eventually(func() (bool, error) {
		var nodes corev1.NodeList
		err := d.Workload.List(d.ctx, &nodes, labels)
		return len(nodes.Items) == 1 && util.IsNodeReady(&nodes.Items[0]), err
	}).Should(BeTrue())
}

// joinByHand takes the host away from the provider first, and discards it afterwards.
func (d *demo) joinByHand(t *testing.T, host lab.Host) (seconds float64) {
	d.Expect(d.Management.Kubectl(d.ctx, "delete", "gpuhost", host.Name)).Error().NotTo(HaveOccurred())
	t.Cleanup(func() {
		d.Expect(d.RemoveHost(d.ctx, host.Name)).To(Succeed())
		d.Expect(client.IgnoreNotFound(d.Workload.Delete(d.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: host.Name}}))).To(Succeed())
	})
	join, err := d.Exec(d.ctx, lab.Box.Name, "kubeadm token create --print-join-command 2>/dev/null")
	d.Expect(err).NotTo(HaveOccurred())

	start := time.Now()
	session := d.logIn(t, host)
	joined := make(chan error, 1)
	go func() { joined <- session.Run("sudo -n " + join) }()
	d.awaitReadyNode(client.MatchingLabels{corev1.LabelHostname: host.Name})
	seconds = time.Since(start).Seconds()
	d.Expect(<-joined).To(Succeed())
	t.Log("by hand:\n" + d.timeline(host, start))
	return seconds
}

// timeline is a join's profile: the seconds after which each file was written, on a host that shares our clock.
func (d *demo) timeline(host lab.Host, start time.Time) string {
	const files = "/var/lib/gpucloud/claim /var/lib/gpucloud/work /etc/containerd /etc/sysctl.d /var/lib/kubelet/config.yaml /etc/kubernetes /etc/cni/net.d"
	lines, err := d.Exec(d.ctx, host.Name, fmt.Sprintf(
		`find %s -maxdepth 1 -type f -printf '%%T@ %%p\n' 2>/dev/null | sort -n | awk -v start=%.3f '$1 > start { printf "%%5.1f %%s\n", $1 - start, $2 }'`,
		files, float64(start.UnixMilli())/1000))
	d.Expect(err).NotTo(HaveOccurred())
	return lines
}

func (d *demo) logIn(t *testing.T, host lab.Host) *ssh.Session {
	key, err := os.ReadFile(filepath.Join(output, "ssh-key"))
	d.Expect(err).NotTo(HaveOccurred())
	signer, err := ssh.ParsePrivateKey(key)
	d.Expect(err).NotTo(HaveOccurred())
	conn, err := ssh.Dial("tcp", net.JoinHostPort(host.Address, "22"), &ssh.ClientConfig{
		User: host.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)}, HostKeyCallback: ssh.InsecureIgnoreHostKey(), Timeout: time.Minute,
	})
	d.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { _ = conn.Close() })
	session, err := conn.NewSession()
	d.Expect(err).NotTo(HaveOccurred())
	session.Stdout, session.Stderr = t.Output(), t.Output()
	return session
}
