# An unprivileged pod opens the hypervisor through DRA. Needs ../templates/hypervisor.yaml.
#   kubectl logs hypervisor
apiVersion: v1
kind: Pod
metadata:
  name: hypervisor
spec:
  restartPolicy: Never
  resourceClaims:
    - name: hypervisor
      resourceClaimTemplateName: hypervisor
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
        claims:
          - name: hypervisor
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
