"""`dra-driver` as a pod runs it, but with the service account where SERVICE_ACCOUNT says."""

import os
from pathlib import Path

from dra_driver.cli import main
from dra_driver.kube import credentials

if __name__ == "__main__":
    credentials.SERVICE_ACCOUNT = Path(os.environ["SERVICE_ACCOUNT"])
    main()
