"""The files through which the agent, the hook and the tap helper find each other."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dra_driver.sdk import DRIVER
from dra_driver.sdk.runtime import DriverState, Locks, files, is_noexec_on_host
from dra_driver.sdk.settings import is_dns_label, is_uid

HOOK_NAME = "dra-tap-hook"
CLASSIC = "classic"  # stands in a TapId for the claim that the classic route lacks
_HELPER_VERSION = 2  # raised when an older helper would make taps that allow more than they should
_TAPS = "_taps"  # in a claim's directory, where no Domain's folder can have an underscore
NOT_RUNNING = (
    "the tap helper does not run on this node: check the pod of the chart's DaemonSet whose name "
    "ends in .tap-helper, or run `helm upgrade` if there is none"
)


class HelperStatus(BaseModel):
    """What the helper found when it tried its hook and the kernel. Each fault ends in its fix."""

    version: int = 0
    hook_fault: str | None = None
    kernel_fault: str | None = None
    responder_fault: str | None = None
    tunnel_fault: str | None = None  # only Domains' networks need what this is about

    @classmethod
    def of(cls, **faults: str | None) -> "HelperStatus":
        return cls(version=_HELPER_VERSION, **faults)

    @property
    def fault(self) -> str | None:
        """Why the helper can make no tap at all."""
        return self.hook_fault or self.kernel_fault or self.responder_fault


@dataclass(frozen=True)
class TapId:
    claim_uid: str
    request: str  # on the classic route, the id that the kubelet gave the container

    def __str__(self) -> str:
        return f"classic id {self.request}" if self.is_classic else f"claim {self.claim_uid}"

    @property
    def is_classic(self) -> bool:
        return self.claim_uid == CLASSIC

    @property
    def alias(self) -> str:
        """The interface's alias, which is also all that the hook says to the helper."""
        return f"{DRIVER}/{self.claim_uid}/{self.request}"

    @classmethod
    def from_alias(cls, alias: str) -> "TapId | None":
        driver, _, rest = alias.partition("/")
        uid, _, request = rest.partition("/")
        is_valid = is_dns_label(request) if uid == CLASSIC else is_uid(uid)
        return cls(uid, request) if driver == DRIVER and is_valid else None


@dataclass(frozen=True)
class HelperFiles:
    state: DriverState

    @property
    def directory(self) -> Path:
        return self.state.root / "tap"

    @property
    def socket(self) -> Path:
        return self.directory / "helper.sock"

    @property
    def member_socket(self) -> Path:
        """The taps of Domains' members queue here, so that no other tap waits behind them."""
        return self.directory / "member.sock"

    @property
    def key_news(self) -> Path:
        """The helper replaces this file after it has written any `public_key`."""
        return self.directory / "key-news"

    @property
    def status_file(self) -> Path:
        return self.directory / "status.json"

    @property
    def hook_dir_note(self) -> Path:
        """Names the hook's directory if that is elsewhere, so that `clear-node` finds it."""
        return self.directory / "hook-dir"

    @property
    def failures(self) -> Path:
        """The hook, which knows this name too, leaves a file here when it fails."""
        return self.directory / "failures"

    @property
    def cluster_addresses(self) -> Path:
        """The agent keeps a file here for each place from which it knows some of them."""
        return self.directory / "cluster-addresses"

    @property
    def empty(self) -> Path:
        """The root directory of the helper's child, which answers DHCP and DNS."""
        return self.directory / "empty"

    @property
    def traffic(self) -> Path:
        return self.directory / "traffic.json"

    @property
    def classic(self) -> Path:
        return self.directory / CLASSIC

    @property
    def classic_firewall(self) -> Path:
        return self.classic / "firewall.json"

    @property
    def locks(self) -> Locks:
        """A running helper holds one of these. They are apart from those of a running agent."""
        return Locks(self.directory / "locks")

    def hook(self, hook_dir: str | None) -> Path:
        return Path(hook_dir or self.directory) / HOOK_NAME

    def noexec_fault(self, hook_dir: str | None) -> str | None:
        """The helper's own trial can't show this, since a pod's mounts lose that flag."""
        if not is_noexec_on_host(hook := self.hook(hook_dir)):
            return None
        return f"{hook} is on a noexec mount: set kinds.tap.hookDir to a directory that is not"

    def home(self, tap: TapId) -> Path:
        """This has the folder that the tap's containers mount, and hidden files for the helper."""
        if tap.is_classic:
            return self.classic / tap.request
        return self.state.claim_directory(tap.claim_uid) / _TAPS

    def homes(self) -> list[Path]:
        return [*self.state.claims.glob(f"*/{_TAPS}"), *self.classic.glob("*/")]

    def classic_plan(self, tap: TapId) -> Path:
        return self.home(tap) / ".plan.json"

    def public_key(self, tap: TapId) -> Path:
        """That of the newest sandbox of a member's pod, in base64."""
        return self.home(tap) / f".{tap.request.partition('/')[0]}.key"

    def firewall(self, tap: TapId, name: str) -> Path:
        if tap.is_classic:
            return self.classic_firewall
        return self.home(tap) / f".{name}.firewall.json"

    def status(self) -> HelperStatus | None:
        """Return None if no helper is running, or only one that is yet to be upgraded."""
        return self._last_status(HelperStatus.of()) if files.is_listening(self.socket) else None

    def can_encrypt(self) -> bool:
        """Go by what a helper last found, so that the answer stays while that helper restarts."""
        status = self._last_status(None)
        return status is not None and not status.tunnel_fault

    def _last_status(self, if_unreadable: HelperStatus | None) -> HelperStatus | None:
        written = files.read_regular(self.status_file, 2**16) or b""
        try:
            status = HelperStatus.model_validate_json(written)
        except ValidationError:
            return if_unreadable
        return status if status.version >= _HELPER_VERSION else None
