# What a pod needs to run `nitro-cli run-enclave`. Needs ../templates/nitro-enclave.yaml.
# A real enclave also needs memory: add limits for hugepages-2Mi or hugepages-1Gi, and mount them.
#   kubectl logs nitro
apiVersion: v1
kind: Pod
metadata:
  name: nitro
spec:
  restartPolicy: Never
  resourceClaims:
    - name: devices
      resourceClaimTemplateName: nitro-enclave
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
          print(*(name for name in os.listdir("/dev") if "nitro" in name))
          print(os.environ["NITRO_ENCLAVES_CPUS"], "CPUs:", os.environ["NITRO_ENCLAVES_CPU_IDS"])
      resources:
        claims:
          - name: devices
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
