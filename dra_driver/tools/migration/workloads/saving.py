"""Rewritten files, as one stream or back where they came from."""

from collections.abc import Sequence

from dra_driver.infra.files import rewrite
from dra_driver.model.errors import DriverError, first_few
from dra_driver.tools.migration.text.editing import with_final_newline
from dra_driver.tools.migration.workloads.rewriting import Rewritten


def as_one_stream(results: Sequence[Rewritten]) -> bytes:
    """One file keeps its encoding. Several become UTF-8 documents, which kubectl takes for YAML."""
    if len(results) == 1:
        return results[0].file.encoded(results[0].text)
    texts = (with_final_newline(result.text) for result in results)
    return "".join(text if text.startswith("---") else f"---\n{text}" for text in texts).encode()


def save(results: Sequence[Rewritten]) -> None:
    """Stop at the first file that can't be written, and leave that one as it was."""
    for done, result in enumerate(results):
        try:
            rewrite(result.file.name, result.file.encoded(result.text))
        except OSError as error:
            message = f"{result.file.name}: can't be written: {error.strerror}"
            if earlier := first_few(each.file.name for each in results[:done]):
                message += f". Already rewritten: {earlier}. Run the command again for the rest"
            raise DriverError(message) from None
