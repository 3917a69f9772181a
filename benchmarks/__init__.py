"""Measurements. docs/performance.md has the results and the method."""

import os

# Before grpcio loads. Otherwise it logs each time that an agent stops.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
