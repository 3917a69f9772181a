"""The charts on OpenShift, whose admission is modelled on its source and has not been run.

The rules are those of `pkg/securitycontextconstraints` in openshift/apiserver-library-go.
"""

import pytest
import yaml

from tests.chart.test_chart import (  # noqa: F401
    ONLINE,
    REPOSITORY,
    agent_pod,
    container,
    helm_on_path,
    of_kind,
    render,
)
from tests.chart.test_release import output

OPENSHIFT = "--api-versions=security.openshift.io/v1"
SCC = "SecurityContextConstraints"
EVERY_POD = {"tap": {}, "nvidiaGpu": {"mpsRoot": "/run/nvidia/mps"}}
FLAGS = ("allowHostPID", "allowHostIPC", "allowHostNetwork")
VALUES = [
    {},
    {"agent": {"config": {"kinds": {"tap": {}, "dpu": {}}}, "secrets": {"/etc/a": "a"}}},
    {"agent": {"config": {"kinds": EVERY_POD}, "configMaps": {"/etc/a": "a"}}},
    {"pools": [{"name": "a", "nodeSelector": {"a": "1"}, "privileged": True}, {"name": "b"}]},
]


def pods(objects):
    for one in objects:
        if one["kind"] in ("DaemonSet", "Deployment", "Pod"):
            yield one["spec"].get("template", one)["spec"]


def contexts(pod):
    return [one["securityContext"] for one in pod.get("initContainers", []) + pod["containers"]]


def asked_by(pod):
    """What admission refuses unless a constraint allows it."""
    asked = {flag for flag in FLAGS if pod.get(flag.replace("allowH", "h"))}
    asked |= {kind for volume in pod.get("volumes", []) for kind in volume.keys() - {"name"}}
    if pod.get("automountServiceAccountToken", True):
        asked.add("projected")
    for context in contexts(pod):
        asked |= {*context.get("capabilities", {}).get("add", [])}
        asked |= {"allowPrivilegedContainer"} if context.get("privileged") else set()
    return asked


def allowed_by(constraint):
    flags = (*FLAGS, "allowHostPorts", "allowPrivilegedContainer")
    allowed = {flag for flag in flags if constraint[flag]}
    return allowed | {*constraint["volumes"], *constraint["allowedCapabilities"]}


def usable_by(account, objects):
    names = [
        name
        for binding in objects
        if account in [subject["name"] for subject in binding.get("subjects", [])]
        for rule in of_kind(binding["roleRef"]["kind"], objects)[binding["roleRef"]["name"]][
            "rules"
        ]
        if (rule["apiGroups"], rule["verbs"]) == (["security.openshift.io"], ["use"])
        for name in rule["resourceNames"]
    ]
    return [of_kind(SCC, objects)[name] for name in names]


def check_admission(objects):
    """Each pod is admitted, and no account may do more than its pods ask for."""
    for account in {pod["serviceAccountName"] for pod in pods(objects)}:
        own = [pod for pod in pods(objects) if pod["serviceAccountName"] == account]
        asked = set().union(*map(asked_by, own))
        settings = [context for pod in own for context in contexts(pod)]
        assert account in of_kind("ServiceAccount", objects)
        if "hostPath" in asked:
            [constraint] = usable_by(account, objects)
            assert allowed_by(constraint) == asked
            assert constraint["runAsUser"] == constraint["seLinuxContext"] == {"type": "RunAsAny"}
            assert constraint["seccompProfiles"] == ["*"]
            for context in settings:
                assert context.get("privileged") or context["seLinuxOptions"] == {"type": "spc_t"}
        else:  # Every account may use restricted-v2.
            assert (usable_by(account, objects), asked) == ([], {"projected"})
            for context in settings:
                assert not {"runAsUser", "seLinuxOptions"} & context.keys()
                assert context["allowPrivilegeEscalation"] is False


@pytest.mark.parametrize("values", VALUES)
def test_each_pod_is_admitted_with_no_more_than_it_asks_for(values):
    objects = render(values, OPENSHIFT, ONLINE)

    assert of_kind("Pod", objects)
    check_admission(objects)


def test_so_is_the_pod_that_clears_a_node():
    chart = REPOSITORY / "helm/clear-node"
    text = output("helm", "template", "clear-node", chart, "--kubeconfig=/dev/null", OPENSHIFT)
    objects = list(yaml.safe_load_all(text))

    assert of_kind("DaemonSet", objects)
    check_admission(objects)


def test_other_clusters_get_none_of_it():
    text = yaml.dump(render({"agent": {"config": {"kinds": EVERY_POD}}}, ONLINE))

    assert "openshift" not in text
    assert "spc_t" not in text


def test_an_admins_selinux_type_is_kept():
    pod = agent_pod(render({"agent": {"seLinuxOptions": {"type": "ours_t"}}}, OPENSHIFT))

    assert container(pod)["securityContext"]["seLinuxOptions"] == {"type": "ours_t"}


@pytest.mark.parametrize("flags", [[], [OPENSHIFT, "--namespace=kube-system"]])
def test_the_controller_names_its_user_where_nothing_else_would(flags):
    [controller] = of_kind("Deployment", render({}, *flags)).values()

    assert container(controller["spec"]["template"])["securityContext"]["runAsUser"] == 65534
