"""The containers that the manifests describe, as commands that can run on this machine."""

import json
import re
from dataclasses import dataclass

import yaml

from tests.deploy.support import DEPLOY, succeed, tool


@dataclass(frozen=True)
class Container:
    command: list[str]
    variables: dict[str, str]
    #: The paths at which something is mounted.
    mounts: list[str]


class Relocation:
    """Replaces the containers' paths, hosts and ports with this machine's, all in one pass."""

    def __init__(self, places):
        self._places = {old: str(new) for old, new in places.items()}
        self._pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))

    def text(self, text):
        return re.sub(self._pattern, lambda match: self._places[match[0]], text)

    def __call__(self, container):
        """The command and its variables."""
        variables = {name: self.text(value) for name, value in container.variables.items()}
        return [self.text(word) for word in container.command], variables


def compose_services(**variables):
    """As Compose itself resolves them."""
    command = [tool("docker-compose"), "--file", DEPLOY / "compose.yaml", "--profile", "*"]
    return json.loads(succeed([*command, "config", "--format", "json"], variables).out)["services"]


def compose_container(service):
    mounts = [volume["target"] for volume in service.get("volumes", [])]
    return Container(service["command"], service["environment"], mounts)


def kubernetes_objects():
    """By kind and name."""
    texts = [file.read_text() for file in (DEPLOY / "kubernetes").glob("*.yaml")]
    documents = [document for text in texts for document in yaml.safe_load_all(text)]
    return {(document["kind"], document["metadata"]["name"]): document for document in documents}


def kubernetes_pods():
    objects = kubernetes_objects()
    cluster, cron = objects["DaskCluster", "cbir"], objects["CronJob", "cbir-reindex"]
    return {
        "scheduler": cluster["spec"]["scheduler"]["spec"],
        "worker": cluster["spec"]["worker"]["spec"],
        "job": cron["spec"]["jobTemplate"]["spec"]["template"]["spec"],
    }


def kubernetes_container(pod, secrets, injected):
    """`injected` has the variables that the operator adds where a container lacks them."""
    (container,) = pod["containers"]
    variables = dict(injected)
    for source in container["envFrom"]:
        if "secretRef" in source:
            variables |= secrets[source["secretRef"]["name"]]
        else:
            variables |= kubernetes_objects()["ConfigMap", source["configMapRef"]["name"]]["data"]
    variables |= {item["name"]: item["value"] for item in container.get("env", [])}
    command = [re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], a) for a in container["args"]]
    volumes = {volume["name"] for volume in pod["volumes"]}
    mounts = [item["mountPath"] for item in container["volumeMounts"] if item["name"] in volumes]
    return Container(command, variables, mounts)
