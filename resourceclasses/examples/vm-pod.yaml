# A restricted pod opens /dev/kvm and /dev/net/tun from one claim. Needs ../templates/firecracker.yaml.
#   kubectl logs vm
apiVersion: v1
kind: Pod
metadata:
  name: vm
spec:
  restartPolicy: Never
  resourceClaims:
    - name: devices
      resourceClaimTemplateName: firecracker
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: main
      image: python:3.11-slim
      command:
        - python3
        - -c
        - |
          import fcntl, os
          KVM_GET_API_VERSION, TUNGETFEATURES, IFF_TAP = 0xAE00, 0x800454CF, 0x0002
          kvm, tun = os.open("/dev/kvm", os.O_RDWR), os.open("/dev/net/tun", os.O_RDWR)
          print("user", os.getuid())
          print("KVM API version", fcntl.ioctl(kvm, KVM_GET_API_VERSION))
          features = int.from_bytes(fcntl.ioctl(tun, TUNGETFEATURES, bytes(4)), "little")
          print("tun has taps:", bool(features & IFF_TAP))
      resources:
        claims:
          - name: devices
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
