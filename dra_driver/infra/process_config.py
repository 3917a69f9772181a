"""The settings that the agent and the controller both take."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from dra_driver.infra.schema import Schema, lowercase


def split_address(address: str) -> tuple[str | None, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isascii() and port.isdecimal() and int(port) < 2**16):
        raise ValueError('should be HOST:PORT, or ":8080" for every address')
    return host.strip("[]") or None, int(port)


def _address(address: str) -> str:
    if address:
        split_address(address)
    return address


LogFormat = Annotated[Literal["text", "json"], BeforeValidator(lowercase)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(lowercase)]


class ProcessConfig(Schema):
    kubeconfig: str | None = None
    """Without one, the pod's service account."""
    http_address: Annotated[str, AfterValidator(_address)] = ""
    """`HOST:PORT` or `:PORT`, for the probes and metrics. Without one, they are off."""
    log_format: LogFormat = "text"
    """`json` is for log collectors."""
    log_level: LogLevel = "info"
    """The least severe lines to log."""
