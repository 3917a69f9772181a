"""A person's kubeconfig files, read as kubectl reads them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from dra_driver.cluster.credentials import Credentials, credentials_of
from dra_driver.model.errors import DriverError, InputError, describe, quoted


def load_context(files: Sequence[str], context: str | None) -> tuple[Credentials, str]:
    """The context's credentials and namespace. It runs the credential plugin, if there is one."""
    found = Configuration()
    try:
        loader = _loader(files, context)
        with _logged_errors() as failures:
            loader.load_and_set(found)
        credentials = credentials_of(found)
    except (TypeError, AttributeError, UnicodeError):
        raise _unusable(files, "it is not YAML that lists clusters, contexts and users") from None
    except Exception as error:  # the loader lets through whatever a malformed file provokes
        reason = str(error) if isinstance(error, DriverError) else describe(error).splitlines()[0]
        raise _unusable(files, reason) from None
    if failures:
        name, reason = loader.current_context["name"], " ".join(failures[0].getMessage().split())
        raise DriverError(f"the credential plugin of context {quoted(name)} failed: {reason}")
    return credentials, loader.current_context["context"].get("namespace") or "default"


def _unusable(files: Sequence[str], reason: str) -> InputError:
    return InputError([f"kubeconfig {':'.join(files)} can't be used: {reason}"])


def _loader(files: Sequence[str], context: str | None) -> KubeConfigLoader:
    merged = KubeConfigMerger("")
    for file in files:
        merged.load_config(file)
    # The client would take the last file's current context, and so another cluster than kubectl.
    currents = (content.get("current-context") for content in merged.config_files.values())
    chosen = context or next(filter(None, currents), None)
    known = [entry["name"] for entry in merged.config.value["contexts"]]
    if chosen not in known:
        fault = f"it has no context {quoted(chosen)}" if chosen else "it has no current context"
        raise DriverError(f"{fault}: pass --context with one of {quoted(known)}")
    loader = KubeConfigLoader(merged.config, chosen, config_base_path=None)
    user = loader.current_context["context"].get("user")
    if any(one["name"] == user and "as" in one["user"] for one in merged.config.value["users"]):
        # The client would ignore it, and ask with the rights of the user behind it.
        raise DriverError(f"context {quoted(chosen)} impersonates a user: choose one that does not")
    return loader


@contextmanager
def _logged_errors() -> Iterator[list[logging.LogRecord]]:
    """The client only logs a credential plugin's failure, and carries on as nobody."""
    handler, records = BufferingHandler(capacity=100), list[logging.LogRecord]()
    handler.setLevel(logging.ERROR)
    handler.buffer = records
    logging.root.addHandler(handler)
    try:
        yield records
    finally:
        logging.root.removeHandler(handler)
