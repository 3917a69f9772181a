"""gRPC with the kubelet: registration, DRA, health and the classic shim."""
