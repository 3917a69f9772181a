"""Whether the controller runs. Its results are part of the check `agents`."""

from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.kube.untyped import CLAIMS, DEPLOYMENTS, PODS
from dra_driver.tools.diagnosis.api_objects import is_being_deleted
from dra_driver.tools.diagnosis.controller import INSTALL_FIX, controller_labels, controller_problem
from dra_driver.tools.diagnosis.doctor.cluster_view import ClusterView
from dra_driver.tools.diagnosis.doctor.verdicts import Verdict, broken

_CONSEQUENCE = "so Domains get no templates and no members"


async def check_controller(cluster: ClusterView) -> list[Verdict]:
    charts = sorted({(pool.ref.namespace, pool.chart) for pool in cluster.pools.items})
    deployments, pods = [], []
    for namespace, chart in charts:
        labels = controller_labels(chart)
        pods += (await cluster.list_of(PODS, dict, namespace, labels)).value
    pods = [pod for pod in pods if not is_being_deleted(pod)]
    for namespace, chart in charts if not pods else ():
        labels = controller_labels(chart)
        deployments += (await cluster.list_of(DEPLOYMENTS, dict, namespace, labels)).value
    if pods or deployments:
        found = controller_problem(deployments, pods)
        return [broken(f"{found.problem}, {_CONSEQUENCE}", found.fix)] if found else []
    # A cluster whose Domains have no members may do without the controller.
    if charts and cluster.dra and (await cluster.list_of(CLAIMS, bool, "", MEMBER_LABEL)).value:
        return [broken(f"no controller is installed, {_CONSEQUENCE}", INSTALL_FIX)]
    return []
