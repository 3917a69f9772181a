"""The devices around a VM: tun, vhost-net, vsock and userfaultfd, and KubeVirt's classic names."""
