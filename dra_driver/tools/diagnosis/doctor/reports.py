"""What the agents say of themselves, on their /status."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

from dra_driver.infra.probes import Check
from dra_driver.infra.process_config import split_address
from dra_driver.kube.transport import ApiError
from dra_driver.tools.diagnosis.agent_pods import StatusPage, checks_of
from dra_driver.tools.diagnosis.doctor.cluster_view import ClusterView
from dra_driver.tools.diagnosis.doctor.installation import Pod
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict

_TIMEOUT = 20.0  # for all of them: the API server may be cut off from pods by a firewall
_LOCAL_TIMEOUT = aiohttp.ClientTimeout(total=10)


@dataclass(frozen=True)
class Reports:
    """By node."""

    checks: dict[str, list[Check]] = field(default_factory=dict)
    silent: dict[str, str] = field(default_factory=dict)  # why there is none

    def __iter__(self) -> Iterator[tuple[str, Check]]:
        return ((node, check) for node, checks in self.checks.items() for check in checks)

    @property
    def gaps(self) -> list[Verdict]:
        """For a check that has nothing else to go by."""
        if not (self.checks or self.silent):
            return [Verdict(Status.SKIPPED, "no agent runs that could be asked")]
        fix = "run `dra-driver doctor` in the agent's pod"
        return [Verdict(Status.SKIPPED, why, fix, node) for node, why in self.silent.items()]


async def ask_agents(cluster: ClusterView) -> Reports:
    """Through the API server's proxy. Those that aren't ready go first, in case time runs out."""
    agents = [pod for pod in cluster.agents.items if pod.running]
    reports = Reports(silent={pod.node: "the agent did not answer in time" for pod in agents})

    async def ask(pod: Pod) -> None:
        try:
            said = await checks_of(cluster.api, pod.ref, pod.port)
        except (ApiError, ValueError) as error:
            reports.silent[pod.node] = _why_silent(error)
        else:
            if not (pod.ready and pod.node in reports.checks):  # of two, the one in trouble counts
                reports.checks[pod.node] = said

    with suppress(TimeoutError):
        async with asyncio.timeout(_TIMEOUT):
            await asyncio.gather(*map(ask, sorted(agents, key=lambda pod: pod.ready)))
    for node in reports.checks:
        del reports.silent[node]
    return reports


async def ask_own_agent(node: str, address: str, key: str) -> Reports:
    host, port = split_address(address)
    if not host or host in ("0.0.0.0", "::"):
        host = "localhost"
    elif ":" in host:
        host = f"[{host}]"
    url = f"http://{host}:{port}/status"
    try:
        async with aiohttp.request(
            "GET", url, params={"key": key}, timeout=_LOCAL_TIMEOUT
        ) as response:
            return Reports({node: StatusPage.model_validate_json(await response.read()).checks})
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return Reports(silent={node: f"no agent answers on {url}"})


def _why_silent(error: Exception) -> str:
    match error:
        case ApiError(status=403):
            return "these credentials may not get pods/proxy, to ask the agent"
        case ApiError(status=404) | ValueError():
            return "the agent is of another release, and can't be asked"
    return "the API server can't reach the agent's HTTP port"
