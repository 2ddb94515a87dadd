"""Each manifest passes its own tool, and keeps the promises of docs/deployment.md."""

import json
from collections import defaultdict
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.deploy.manifests import compose_services, kubernetes_objects, kubernetes_pods
from tests.deploy.support import DEPLOY, ROOT, run, succeed, tool

PARSE = "import dockerfile, json, sys; print(json.dumps(dockerfile.parse_file(sys.argv[1])))"


def python_tools():
    """The virtual environment that .ci/tools makes."""
    return Path(tool("kubernetes-validate")).resolve().parents[1]


@pytest.mark.parametrize("name", ["Dockerfile", "s3.Dockerfile"])
def test_dockerfiles_pass_buildkits_parser_and_end_as_a_plain_user(name):
    (parsed,) = succeed([python_tools() / "bin/python", "-c", PARSE, DEPLOY / name]).records
    arguments = defaultdict(list)
    for instruction, _, _, _, _, _, _, words, *_ in parsed:
        arguments[instruction].append(" ".join(words))
    assert arguments.keys() <= {
        "FROM",
        "ARG",
        "ENV",
        "WORKDIR",
        "COPY",
        "RUN",
        "USER",
        "ENTRYPOINT",
        "CMD",
    }
    assert arguments["USER"][-1] == "10001"
    succeed([tool("shellcheck"), "--shell", "sh", "-"], input="\n".join(arguments["RUN"]))


def test_the_build_context_is_exactly_what_the_image_copies():
    lines = [line.split() for line in (DEPLOY / "Dockerfile").read_text().splitlines()]
    copies = [words[1:-1] for words in lines if words[:1] == ["COPY"] and words[1][0] != "-"]
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    allowed = {rule[1:] for rule in rules if rule.startswith("!")}
    assert "*" in rules
    assert allowed == {name for names in copies for name in names}
    assert all((ROOT / name).exists() for name in allowed)


def test_shell_scripts_pass_shellcheck():
    succeed([tool("shellcheck"), DEPLOY / "make-certificates", *ROOT.glob(".ci/*")])


def test_compose_publishes_no_port_and_confines_every_service(tmp_path):
    for service in compose_services(PHOTOS=tmp_path, S3_PASSWORD="testtest123").values():
        assert not service.keys() & {"ports", "network_mode"}
        assert service["read_only"]
        assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()


def test_compose_has_no_default_password(tmp_path):
    command = [tool("docker-compose"), "--file", DEPLOY / "compose.yaml", "config"]
    finished = run(command, {"PHOTOS": tmp_path})
    assert finished.status != 0
    assert "choose a password" in finished.err


def test_kubernetes_objects_and_the_operators_pods_fit_the_strict_schemas(tmp_path):
    objects = kubernetes_objects()
    cluster = objects.pop(("DaskCluster", "cbir"))
    derived = [("Pod", pod) for pod in kubernetes_pods().values()]
    derived.append(("Service", cluster["spec"]["scheduler"]["service"]))
    documents = [*objects.values()] + [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": "cbir"}, "spec": spec}
        for kind, spec in derived
    ]
    file = tmp_path / "objects.yaml"
    file.write_text("\n---\n".join(map(json.dumps, documents)))
    finished = succeed([tool("kubernetes-validate"), "--strict", file])
    assert finished.out.count("passed for resource") == len(documents)


def test_the_dask_cluster_fits_the_operators_schema():
    (file,) = python_tools().glob("lib/*/site-packages/dask_kubernetes/**/crds/daskcluster.yaml")
    definition = yaml.safe_load(file.read_text())["spec"]
    (version,) = definition["versions"]
    cluster = kubernetes_objects()["DaskCluster", "cbir"]
    assert cluster["apiVersion"] == f"{definition['group']}/{version['name']}"
    jsonschema.Draft4Validator(version["schema"]["openAPIV3Schema"]).validate(cluster)


def test_kubernetes_publishes_no_port_and_confines_every_pod():
    service = kubernetes_objects()["DaskCluster", "cbir"]["spec"]["scheduler"]["service"]
    assert service["type"] == "ClusterIP"
    for pod in kubernetes_pods().values():
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert "hostNetwork" not in pod
        assert not any("hostPort" in port for port in container.get("ports", []))
