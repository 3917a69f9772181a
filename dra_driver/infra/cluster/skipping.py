"""An error is never proof, and one object's error is no reason to skip the others."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dra_driver.infra.cluster.transport import ApiError
from dra_driver.model.errors import DriverError

log = logging.getLogger(__name__)


@contextmanager
def skip_on_error(what: str) -> Iterator[None]:
    """Cleanup goes on to the next object, unless the API server is gone or asks for a rest."""
    try:
        yield
    except (DriverError, OSError) as doubt:
        if isinstance(doubt, ApiError) and doubt.status in (0, 401, 429):
            raise
        log.warning("cleanup leaves %s for next time: %s", what, doubt)
