# A pod written for Hyperlight's device plugin. It needs no DRA and no template.
#   kubectl logs classic
apiVersion: v1
kind: Pod
metadata:
  name: classic
spec:
  restartPolicy: Never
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
          KVM_GET_API_VERSION = 0xAE00
          path = os.environ["HYPERLIGHT_DEVICE_PATH"]
          device = os.open(path, os.O_RDWR)
          print("opened", path, "as user", os.getuid())
          if os.environ["HYPERLIGHT_HYPERVISOR"] == "kvm":
              print("KVM API version", fcntl.ioctl(device, KVM_GET_API_VERSION))
      resources:
        limits:
          hyperlight.dev/hypervisor: 1
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
