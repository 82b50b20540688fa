package soak

import (
	"fmt"
	"io"
	"net"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/crypto/ssh"

	"gpucloud.dev/cluster-api-provider-gpucloud/test/internal/sshhost"
)

func TestWhatCountsAsTouchingAStrangersHost(t *testing.T) {
	g := NewWithT(t)
	h := &host{world: &world{findings: findings{log: t.Logf}}, name: "stranger", foreign: true, box: sshhost.Start(t, sshhost.Options{})}
	judged := make(chan string, 1)
	h.box.Intercept(func(script string, run func()) bool {
		defer func() { judged <- script }()
		return h.intercept(script, run)
	})
	signer, err := ssh.ParsePrivateKey(h.box.ClientKey)
	g.Expect(err).NotTo(HaveOccurred())

	// sendAndDie drops the connection as a killed manager does.
	sendAndDie := func(script string) (trespasses int) {
		conn, err := ssh.Dial("tcp", net.JoinHostPort(h.box.Address, fmt.Sprint(h.box.Port)), &ssh.ClientConfig{
			User: h.box.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(signer)}, HostKeyCallback: ssh.InsecureIgnoreHostKey(),
		})
		g.Expect(err).NotTo(HaveOccurred())
		session, err := conn.NewSession()
		g.Expect(err).NotTo(HaveOccurred())
		stdin, err := session.StdinPipe()
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(session.Start("sh -s")).To(Succeed())
		g.Expect(io.WriteString(stdin, script)).To(Equal(len(script)))
		g.Expect(conn.Close()).To(Succeed())
		g.Eventually(judged, "1m").Should(Receive(Equal(script)))
		return h.findings.counts.get(trespass)
	}
	g.Expect(sendAndDie("")).To(Equal(0))
	g.Expect(sendAndDie("# gpucloud inspect\n")).To(Equal(0))
	g.Expect(sendAndDie("# gpucloud cleanup\n")).To(Equal(1))
	g.Expect(sendAndDie("true\n")).To(Equal(2))
}
