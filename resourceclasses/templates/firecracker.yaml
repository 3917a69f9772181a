# What Firecracker opens: /dev/kvm and /dev/net/tun. Its vsock needs no device. Needs the kind vm.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: firecracker
spec:
  spec:
    devices:
      requests:
        - name: kvm
          exactly:
            deviceClassName: kvm.dra.hypervisor
        - name: tun
          exactly:
            deviceClassName: tun.dra.hypervisor
