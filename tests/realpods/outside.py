"""What lies outside the real-pod cluster: load balancers' addresses, DNS, clients, and Let's Encrypt's test server."""

import itertools
import json
import subprocess

from gpuyard.sandbox.certificates import write_certificates
from tests.realpods import software
from tests.realpods.isolation import NODE_IP

_ADDRESSES = (f"10.96.250.{number}" for number in itertools.count(1))


def give_address(stack, workload, **given):
    """Does what a cloud would. kube-proxy then leads the address to the load balancer's pods."""
    kube, given = stack.cluster.kube, given or {"ip": next(_ADDRESSES)}
    services = kube.list("services", stack.live.namespace, labelSelector=f"gpuyard.io/workload={workload}")
    (balancer,) = [each for each in services if each["spec"]["type"] == "LoadBalancer"]
    kube.patch("services", balancer, {"status": {"loadBalancer": {"ingress": [given]}}}, "status")
    return given.get("ip")


def domain_of(name):
    return f"{name}.default.svc.cluster.local"


def set_record(cluster, name, address):
    """Has the cluster's DNS lead `domain_of(name)` to an address."""
    metadata = {"name": name, "namespace": "default"}
    cluster.kube.call(
        "POST", "/api/v1/namespaces/default/services", {"metadata": metadata, "spec": {"clusterIP": "None"}}
    )
    body = {"metadata": metadata | {"labels": {"kubernetes.io/service-name": name}}, "addressType": "IPv4"}
    body |= {
        "endpoints": [{"addresses": [address], "conditions": {"ready": True}}],
        "ports": [{"name": "", "port": 443}],
    }
    cluster.kube.call("POST", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", body)


def password_of(stack, workload):
    with stack.start("open", workload, "--port", "0") as forward:
        password = next(line for line in forward.stdout if "password:" in line).split()[1]
        forward.terminate()
    return password


class Client:
    """Runs programs on the cluster's network, with its DNS. `root` is the one certificate that they trust."""

    def __init__(self, cluster, root):
        (resolver := cluster.scratch.path / "resolv.conf").write_text(f"nameserver {NODE_IP}\n")
        enter = ["nsenter", "--net", f"--target={cluster.machine.pid}", "unshare", "--mount"]
        self.prefix = [*enter, "sh", "-ec", f'mount --bind {resolver} /etc/resolv.conf; exec "$@"', "sh"]
        self.root = root

    def run(self, *argv, **env):
        env |= {"PATH": "/usr/sbin:/usr/bin", "SSL_CERT_FILE": str(self.root)}
        return subprocess.run([*self.prefix, *argv], env=env, capture_output=True, text=True, timeout=120)

    def get(self, address, *options):
        """Returns curl's status, which is 0 if it got no answer that it trusts, and the body."""
        curl = ["curl", "--silent", "--max-time", "20", "--cacert", self.root, "--write-out", "%{http_code}"]
        output = self.run(*curl, *options, address).stdout
        return int(output[-3:]), output[:-3]

    def certificates(self, address):
        """Returns what curl says of a site's certificates, which is nothing if the site does not answer in time."""
        return self.get(address, "--output", "/dev/null", "--write-out", "%{certs}%{http_code}")[1]


class Pebble:
    """It runs on the cluster's node, and really validates. Its profile `brief` lasts four minutes."""

    def __init__(self, cluster):
        folder = cluster.scratch.folder("pebble")
        own = write_certificates(folder, (NODE_IP,))
        lives = {"shortlived": 160 * 3600, "brief": 240}
        config = {
            "listenAddress": f"{NODE_IP}:14000",
            "managementListenAddress": f"{NODE_IP}:15000",
            "certificate": str(own.certificate),
            "privateKey": str(own.key),
            "httpPort": 80,
            "tlsPort": 443,
            "retryAfter": {"authz": 1, "order": 1},
            "profiles": {name: {"description": name, "validityPeriod": life} for name, life in lives.items()},
        }
        (file := folder / "config.json").write_text(json.dumps({"pebble": config}))
        steady = ["env", "PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0", "PEBBLE_AUTHZREUSE=0"]
        argv = [*steady, software.pebble(), "-config", file, "-dnsserver", f"{NODE_IP}:53"]
        self._process = cluster.machine.start("pebble", argv)
        self.issuer = {"directory": f"https://{NODE_IP}:14000/dir", "root": own.authority.read_text()}
        operator, roots = Client(cluster, own.authority), f"https://{NODE_IP}:15000/roots/0"
        self._process.wait_until(lambda: operator.get(roots)[0] == 200)
        (root := folder / "issued-by.pem").write_text(operator.get(roots)[1])
        self.client = Client(cluster, root)

    def orders(self):
        return self._process.log.read_text().count("Added order")

    def issued(self):
        return self._process.log.read_text().count("Issued certificate serial")
