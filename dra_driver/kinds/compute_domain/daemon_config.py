"""The config of nvidia-imex, in the form that each release of NVIDIA's daemon looks for.

Nothing in a claim says which release will read it, so a domain's directory has all of them:

- Up to 25.3.1 the daemon uses /etc/nvidia-imex/config.cfg as it is.
- 25.3.2 makes that file from /etc/nvidia-imex/config.tmpl.cfg, a Go template.
- From 25.8 the template is /imexd/imexd.cfg.tmpl, and the daemon names its list of nodes.
"""

import os
import re
from pathlib import Path

from dra_driver.infra.storage import files
from dra_driver.kinds.compute_domain.settings import ComputeDomainSettings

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
    template = settings.config_template or _DEFAULT_TEMPLATE
    files.replace(directory / "imexd.cfg.tmpl", template.encode())
    old_template = _fill_in(template, "IMEXDaemonNodesConfigPath", _OLD_NODES_FILE)
    files.replace(directory / "config.tmpl.cfg", old_template.encode())
    if not os.path.lexists(config := directory / "config.cfg"):  # or it may be 25.3.2's own
        files.replace(config, _fill_in(old_template, "IMEXCmdBindInterfaceIP", "").encode())


def _fill_in(template: str, field: str, value: str) -> str:
    return re.sub(rf"\{{\{{ *\.{field} *\}}\}}", value, template)
