"""The devices around a VM: tun, vhost-net and vsock, and KubeVirt's classic names."""
