"""Rewritten files, as one stream or back where they came from."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from dra_driver.infra.storage.files import replace
from dra_driver.model.errors import DriverError
from dra_driver.tools.migration.text.editing import with_final_newline
from dra_driver.tools.migration.workloads.rewriting import Rewritten


def as_one_stream(results: Sequence[Rewritten]) -> bytes:
    """One file keeps its encoding. Several become UTF-8 documents, which kubectl takes for YAML."""
    if len(results) == 1:
        return results[0].file.encoded(results[0].text)
    texts = (with_final_newline(result.text) for result in results)
    return "".join(text if text.startswith("---") else f"---\n{text}" for text in texts).encode()


def save(result: Rewritten) -> None:
    path = Path(os.path.realpath(result.file.name))
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        replace(path, result.file.encoded(result.text), durable=True, mode=mode)
        path.chmod(mode)  # whatever the umask
    except OSError as error:
        raise DriverError(f"{result.file.name}: can't be written: {error.strerror}") from None
