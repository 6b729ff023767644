"""The Dockerfile, compose.yaml and kubernetes.yaml."""

import json
import os
import secrets
import shlex
import subprocess
import time

import pytest
import yaml
from images import Container
from machines import CHECKOUT, Service, output
from using import (
    BUCKET,
    after,
    await_url,
    find_the_array,
    leave_an_array,
    manual,
    on_loopback,
    save_to_a_bucket,
    stop,
)


def temporary_folder(container):
    return container.run("python3", "-c", "import tempfile; print(tempfile.gettempdir())").strip()


def serve_twice(container, words, probes, add_user, show_url):
    """Returns the URL, which must stay the same."""
    for probe in probes:
        result = subprocess.run(container.command(probe), env=container.env, capture_output=True)
        assert result.returncode == 1 and result.stderr.startswith(b"teletensor: ")
    with container.start(words) as service:
        url = await_url(service, show_url)
        for probe in probes:
            container.run(*probe)
        token = container.run(*shlex.split(add_user)).strip()
        leave_an_array(on_loopback(url), token)
        stop(service, token)
    with container.start([*words, "--writable-root", BUCKET]) as service:
        assert await_url(service, show_url) == url
        find_the_array(on_loopback(url), token)
        save_to_a_bucket(on_loopback(url), token)
        stop(service, token)
    return url


def test_the_dockerfile_passes_its_linter():
    assert output("dockerfile-utils", "lint", "deploy/Dockerfile", cwd=CHECKOUT) == ""


def test_compose(image, tmp_path):
    [[export, up, add_user, show_url]] = manual("Compose")
    compose = "docker compose -f deploy/compose.yaml "
    variable, hostname = after("export ", export).split("=")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), variable: hostname}

    def run_compose(line):
        return output("docker-compose", *line.split()[2:], cwd=CHECKOUT, env=env)

    for line in (up, show_url.partition("|")[0]):  # it knows these flags
        run_compose(f"{line} --help")
    settings = json.loads(run_compose(compose + "config --format json"))["services"]["teletensor"]
    assert settings["build"] == {"context": str(CHECKOUT), "dockerfile": "deploy/Dockerfile"}
    assert [port["target"] for port in settings["ports"]] == image.ports
    volumes = [volume["target"] for volume in settings["volumes"] if volume["type"] == "volume"]
    assert {*image.volumes} <= {*volumes}

    container = Container(image, tmp_path, settings["hostname"], settings.get("environment", {}))
    for folder in volumes:  # as Docker makes a volume
        model = image.machine.path(folder).stat()
        options = f"uid={model.st_uid},gid={model.st_gid},mode={model.st_mode & 0o7777:o}"
        container.mount_empty(folder, options)
    assert temporary_folder(container) in volumes
    words = (settings["entrypoint"] or image.entrypoint) + (settings["command"] or image.cmd)
    add_user = after(compose + "exec teletensor ", add_user)
    url = serve_twice(container, words, [image.health_check], add_user, show_url)
    assert url.startswith(f"teletensor://{hostname}:{image.ports[0]}?fingerprint=")


def test_the_pod(image, tmp_path):
    [[build, push, _, _, add_user, show_url]] = manual("Kubernetes")
    service, workload = yaml.safe_load_all((CHECKOUT / "deploy/kubernetes.yaml").read_text())
    template = workload["spec"]["template"]
    [settings], security = template["spec"]["containers"], template["spec"]["securityContext"]
    assert settings["image"] == build.split()[-2] == push.split()[-1]
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    ports = {port["name"]: port["containerPort"] for port in settings["ports"]}
    assert [ports[port["targetPort"]] for port in service["spec"]["ports"]] == image.ports

    pod = f"{workload['metadata']['name']}-0"
    env = {variable["name"]: variable["value"] for variable in settings["env"]}
    container = Container(image, tmp_path, pod, env)
    container.user = f"{security['runAsUser']}:{security['runAsGroup']}"
    mounts = {mount["name"]: mount["mountPath"] for mount in settings["volumeMounts"]}
    claims = workload["spec"]["volumeClaimTemplates"]
    assert [mounts[claim["metadata"]["name"]] for claim in claims] == image.volumes
    for folder in mounts.values():  # as the kubelet makes a volume
        container.mount_empty(folder, f"uid=0,gid={security['fsGroup']},mode=2775")
    # The kubelet evicts a pod that outgrows an emptyDir, or a limit on the node's own disk.
    [scratch] = template["spec"]["volumes"]
    assert mounts[scratch["name"]] == temporary_folder(container)
    room = scratch["ephemeral"]["volumeClaimTemplate"]["spec"]["resources"]["requests"]["storage"]
    memory = settings["resources"]["limits"]["memory"]
    assert int(room.removesuffix("Gi")) >= 2 * int(memory.removesuffix("Gi"))
    words = settings.get("command", image.entrypoint) + settings.get("args", image.cmd)
    kinds = ("startup", "readiness", "liveness")
    probes = {tuple(settings[f"{kind}Probe"]["exec"]["command"]) for kind in kinds}
    serve_twice(container, words, probes, after(f"kubectl exec {pod} -- ", add_user), show_url)
    for folder in image.volumes:  # else the next mount would change every file's mode
        assert container.path(folder).stat().st_mode & 0o2770 == 0o2770


@pytest.fixture
def kubectl(tmp_path):
    """The command, for an API server of its own that warns of all but restricted pods."""
    token, env = secrets.token_hex(), {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    (tmp_path / "tokens").write_text(f"{token},admin,1,system:masters")
    output("openssl", "genrsa", "-out", tmp_path / "key")
    etcd = f"""etcd --data-dir {tmp_path}/etcd --listen-peer-urls http://127.0.0.1:2380
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379"""
    api = f"""kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir {tmp_path}
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none
        --token-auth-file {tmp_path}/tokens --service-cluster-ip-range 10.0.0.0/24
        --service-account-issuer checks --service-account-key-file {tmp_path}/key
        --service-account-signing-key-file {tmp_path}/key"""
    prefix = f"""kubectl --kubeconfig /dev/null --server https://127.0.0.1:6443 --token {token}
        --certificate-authority {tmp_path}/apiserver.crt""".split()
    label = "label namespace default pod-security.kubernetes.io/warn=restricted"
    with (
        Service(etcd.split(), env, tmp_path / "etcd.log"),
        Service(api.split(), env, tmp_path / "api.log") as server,
    ):
        deadline = time.monotonic() + 60
        for words in ("get --raw /readyz", label):
            while subprocess.run(prefix + words.split(), env=env, capture_output=True).returncode:
                assert server.is_running() and time.monotonic() < deadline, server.log
                time.sleep(0.3)
        yield lambda *words, **options: output(*prefix, *words, env=env, cwd=CHECKOUT, **options)


def test_an_api_server_accepts_the_manifests(kubectl):
    [[_, _, apply, *_]] = manual("Kubernetes")
    strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    assert kubectl(*after("kubectl ", apply).split(), *strictly).count("created") == 2
    text = (CHECKOUT / "deploy/kubernetes.yaml").read_text()
    for old, new, complaint in [
        ("enableServiceLinks", "enableServiceLink", "unknown field"),
        ("drop: [ALL]", "drop: []", "would violate PodSecurity"),
    ]:
        with pytest.raises(AssertionError, match=complaint):
            kubectl("apply", "-f", "-", *strictly, input=text.replace(old, new))
