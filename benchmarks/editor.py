"""A tenant who edits the Domains lab-0, lab-1 and so on, as fast as the API server lets them.

`python -m benchmarks.editor NAMESPACE COUNT` runs it, in a pod's environment.
"""

import os
import ssl
import sys
from itertools import count
from pathlib import Path

from benchmarks.client import Client, in_parallel
from dra_driver.kube.credentials import Credentials
from dra_driver.kube.resources import DOMAINS


def edit_forever(namespace: str, many: int) -> None:
    account = Path(os.environ["SERVICE_ACCOUNT"])
    server = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format_map(os.environ)
    tls = ssl.create_default_context(cafile=account / "ca.crt")
    api, edits = Client(Credentials(server, tls, (account / "token").read_text())), count()

    def edit(number: int) -> None:
        changes = {"spec": {"settings": {"v": str(next(edits))}}}
        api.call("PATCH", api.path(DOMAINS, namespace, f"lab-{number}"), changes)

    edit(0)
    print("editing", flush=True)
    while True:
        in_parallel(edit, range(many))


if __name__ == "__main__":
    edit_forever(sys.argv[1], int(sys.argv[2]))
