"""Daemon claims: what NVIDIA's IMEX daemon pod needs from the node."""

import os
import re
from pathlib import Path

from dra_driver.kinds.nvidia.compute_domain.fabric import Fabric
from dra_driver.kinds.nvidia.compute_domain.settings import (
    ComputeDomain,
    ComputeDomainDaemonConfig,
    ComputeDomainSettings,
    find_domain,
    required_config,
)
from dra_driver.kinds.nvidia.roots import Roots
from dra_driver.kinds.nvidia.toolkit import Toolkit, ToolkitOptions
from dra_driver.sdk import WRITABLE, Edits, Grant, Mount, Node, ObjectRef, TenantError
from dra_driver.sdk.domains import DomainType
from dra_driver.sdk.runtime import files

_CURRENT_DIRECTORY = "/imexd"
_OLD_NODES_FILE = "/etc/nvidia-imex/nodes_config.cfg"

# Other keys keep nvidia-imex's defaults.
_DEFAULTS = {
    "DAEMONIZE": 0,  # the daemon pod supervises it,
    "LOG_FILE_NAME": "",  # and shows its log
    "LOG_LEVEL": 4,
    "LOG_USE_SYSLOG": 0,
    "IMEX_NODE_CONFIG_FILE": "{{ .IMEXDaemonNodesConfigPath }}",
    "SERVER_PORT": 50000,
    "IMEX_WAIT_FOR_QUORUM": "RECOVERY",
    "IMEX_NODE_DISCONNECTED_GRACE_TIME": -1,  # a peer's pod may be replaced at any time
    "IMEX_CMD_ENABLED": 1,  # the pod's probes use the command port
    "IMEX_CMD_BIND_INTERFACE_IP": "{{ .IMEXCmdBindInterfaceIP }}",
    "IMEX_CMD_PORT": 50005,
}
_DEFAULT_TEMPLATE = "".join(f"{key}={value}\n" for key, value in _DEFAULTS.items())


def mount_points(settings: ComputeDomainSettings) -> list[str]:
    return list(dict.fromkeys([settings.daemon_config_dir.rstrip("/"), _CURRENT_DIRECTORY]))


def write_configs(settings: ComputeDomainSettings, directory: Path) -> None:
    """Write the config of nvidia-imex in the form that each release of NVIDIA's daemon looks for.

    Nothing in a claim says which release will read it, so a domain's directory has all of them:

    - Up to 25.3.1 the daemon uses /etc/nvidia-imex/config.cfg as it is.
    - 25.3.2 makes that file from /etc/nvidia-imex/config.tmpl.cfg, a Go template.
    - From 25.8 the template is /imexd/imexd.cfg.tmpl, and the daemon names its list of nodes.
    """
    template = settings.config_template or _DEFAULT_TEMPLATE
    files.replace(directory / "imexd.cfg.tmpl", template.encode())
    old_template = _fill_in(template, "IMEXDaemonNodesConfigPath", _OLD_NODES_FILE)
    files.replace(directory / "config.tmpl.cfg", old_template.encode())
    if not os.path.lexists(config := directory / "config.cfg"):  # or it may be 25.3.2's own
        files.replace(config, _fill_in(old_template, "IMEXCmdBindInterfaceIP", "").encode())


def _fill_in(template: str, field: str, value: str) -> str:
    return re.sub(rf"\{{\{{ *\.{field} *\}}\}}", value, template)


class DaemonClaims:
    """The directory stays until the domain is deleted, since a replacement pod may have it."""

    def __init__(
        self, settings: ComputeDomainSettings, node: Node, domain_type: DomainType[ComputeDomain]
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
            raise TenantError(
                f'namespace "{claim.namespace}" is not in this node\'s daemonNamespaces: '
                "only NVIDIA's controller makes daemon claims"
            )
        # The daemon's pod is in the namespace of NVIDIA's controller, not in the domain's.
        found = await find_domain(self._node.domains, self._type, config.domain_id)
        await self._node.domains.join(self._type, found, claim.uid)
        return found.ref

    def restore(self, domain: ObjectRef) -> None:
        directories = self._node.domains.directories
        with directories.locked(domain.uid):
            write_configs(self._settings, directories.path(domain.uid))

    def edits(self, domain: ObjectRef, fabric: Fabric) -> Edits:
        directory = str(self._node.domains.directories.path(domain.uid))
        mounts = tuple(Mount(directory, path, WRITABLE) for path in mount_points(self._settings))
        env = {
            "CLIQUE_ID": fabric.clique or "",
            "COMPUTE_DOMAIN_UUID": domain.uid,
            "COMPUTE_DOMAIN_NAME": domain.name,
            "COMPUTE_DOMAIN_NAMESPACE": domain.namespace,
        }
        return Edits(nodes=fabric.daemon_nodes(), mounts=mounts, env=env)
