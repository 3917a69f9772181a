"""Daemon claims: what NVIDIA's IMEX daemon pod needs from the node."""

from pathlib import Path

from dra_driver.domains.types import DomainType
from dra_driver.kinds.compute_domain.fabric import Fabric
from dra_driver.kinds.compute_domain.lookup import find_domain, required_config
from dra_driver.kinds.compute_domain.settings import (
    ComputeDomainDaemonConfig,
    ComputeDomainSettings,
)
from dra_driver.kinds.interface import Grant, Node
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.kinds.nvidia.toolkit import Toolkit, ToolkitOptions
from dra_driver.model.claims import ObjectRef
from dra_driver.model.edits import WRITABLE, Edits, Mount
from dra_driver.model.errors import ClaimError
from dra_driver.storage import files

_TEMPLATE_NAMES = ("config.tmpl.cfg", "imexd.cfg.tmpl")  # the daemon's releases differ


class DaemonClaims:
    """The directory stays until the domain is deleted, since a replacement pod may have it."""

    def __init__(
        self, settings: ComputeDomainSettings, node: Node, domain_type: DomainType
    ) -> None:
        self._settings, self._node, self._type = settings, node, domain_type
        self._toolkit = Toolkit()

    def find_driver_files(self, fabric: Fabric) -> Edits:
        """NVIDIA's daemon runs the host's own nvidia-imex, on all of the GPUs. May hang."""
        if not fabric.clique:
            return Edits()
        host, root = self._node.host, self._settings.driver_root
        roots = Roots(host, root, root, host.path(root), host.path("/sys"))
        options = ToolkitOptions(self._settings.nvidia_cdi_hook_path)
        return self._toolkit.spec(options, roots, fabric.driver).edits_for_all()

    async def prepare(self, grant: Grant, claim: ObjectRef) -> ObjectRef:
        config = required_config(grant, ComputeDomainDaemonConfig)
        allowed = self._settings.daemon_namespaces
        if allowed is not None and claim.namespace not in allowed:
            raise ClaimError(
                f'namespace "{claim.namespace}" is not in this node\'s daemonNamespaces: '
                "only NVIDIA's controller makes daemon claims"
            )
        # The daemon's pod is in the namespace of NVIDIA's controller, not in the domain's.
        found = await find_domain(self._node.domains, self._type, config.domain_id)
        await self._node.domains.join(self._type, found, claim.uid)
        return ObjectRef.of(found)

    def restore(self, domain: ObjectRef) -> None:
        directories = self._node.domains.directories
        with directories.locked(domain.uid):
            write_templates(self._settings, directories.path(domain.uid))

    def edits(self, domain: ObjectRef, fabric: Fabric) -> Edits:
        directory = str(self._node.domains.directories.path(domain.uid))
        mount = Mount(directory, self._settings.daemon_config_dir, WRITABLE)
        env = {
            "CLIQUE_ID": fabric.clique or "",
            "COMPUTE_DOMAIN_UUID": domain.uid,
            "COMPUTE_DOMAIN_NAME": domain.name,
            "COMPUTE_DOMAIN_NAMESPACE": domain.namespace,
        }
        return Edits(nodes=fabric.daemon_nodes(), mounts=(mount,), env=env)


def write_templates(settings: ComputeDomainSettings, directory: Path) -> None:
    template = settings.config_template or _default_template(settings.daemon_config_dir)
    for name in _TEMPLATE_NAMES:
        files.replace(directory / name, template.encode())


def _default_template(config_dir: str) -> str:
    """A Go template that NVIDIA's daemon fills in. Other keys keep nvidia-imex's defaults."""
    nodes = f"{config_dir}/nodes_config.cfg"
    if config_dir == "/imexd":  # the releases that mount it say where their list of nodes is
        nodes = "{{ .IMEXDaemonNodesConfigPath }}"
    keys = {
        "DAEMONIZE": 0,  # the daemon pod supervises it,
        "LOG_FILE_NAME": "",  # and shows its log
        "LOG_LEVEL": 4,
        "LOG_USE_SYSLOG": 0,
        "IMEX_NODE_CONFIG_FILE": nodes,
        "SERVER_PORT": 50000,
        "IMEX_WAIT_FOR_QUORUM": "RECOVERY",
        "IMEX_NODE_DISCONNECTED_GRACE_TIME": -1,  # a peer's pod may be replaced at any time
        "IMEX_CMD_ENABLED": 1,  # the pod's probes use the command port
        "IMEX_CMD_BIND_INTERFACE_IP": "{{ .IMEXCmdBindInterfaceIP }}",
        "IMEX_CMD_PORT": 50005,
    }
    return "".join(f"{key}={value}\n" for key, value in keys.items())
