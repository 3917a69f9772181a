# A restricted pod opens a device that the config defines. Needs ../templates/fuse.yaml.
#   kubectl logs fuse
apiVersion: v1
kind: Pod
metadata:
  name: fuse
spec:
  restartPolicy: Never
  resourceClaims:
    - name: devices
      resourceClaimTemplateName: fuse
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
          import os
          path = os.environ["DRA_DEVICE_FUSE"]
          os.open(path, os.O_RDWR)
          print("opened", path, "as user", os.getuid())
      resources:
        claims:
          - name: devices
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
