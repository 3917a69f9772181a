# A network function learns which DPU functions are its own. Needs ../templates/dpu.yaml.
#   kubectl logs dpu
apiVersion: v1
kind: Pod
metadata:
  name: dpu
spec:
  restartPolicy: Never
  resourceClaims:
    - name: devices
      resourceClaimTemplateName: dpu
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
          print(os.environ["NF-DEV"])
      resources:
        claims:
          - name: devices
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
