# A restricted pod passes a PCI device through to a Linux guest, which lists the ids of its devices.
# Needs the kind vfio on the DRA route with an entry named nic, and the image of vm-image/Dockerfile.
#   kubectl logs vfio-vm
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: vfio-vm
spec:
  spec:
    devices:
      requests:
        - name: kvm
          exactly:
            deviceClassName: kvm.dra.hypervisor
        - name: nic
          exactly:
            deviceClassName: vfio.dra.hypervisor
            selectors:
              - cel:
                  expression: device.attributes["dra.hypervisor"].name == "nic"
---
apiVersion: v1
kind: Pod
metadata:
  name: vfio-vm
spec:
  restartPolicy: Never
  resourceClaims:
    - name: vm
      resourceClaimTemplateName: vfio-vm
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: qemu
      image: example-vm:1
      command:
        - sh
        - -c
        - >-
          exec qemu-system-x86_64 -accel kvm -cpu host -m 256 -nodefaults -display none -serial stdio
          -device vfio-pci,host=$DRA_VFIO_ADDRESSES,rombar=0
          -kernel /guest/vmlinuz -initrd /guest/initrd
          -append "console=ttyS0 quiet -- cut -f2 /proc/bus/pci/devices"
      resources:
        limits:
          memory: 512Mi # VFIO pins the guest's memory, and the container may pin up to this much
        claims:
          - name: vm
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
