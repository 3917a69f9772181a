"""A stand-in kubelet, API server and host, for `demo` and the tests."""
