# A pod lists what it was given of a GPU. Needs ../templates/gpu-large.yaml.
#   kubectl logs gpu
apiVersion: v1
kind: Pod
metadata:
  name: gpu
spec:
  restartPolicy: Never
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: gpu-large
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
          import glob, os
          print(os.environ["NVIDIA_VISIBLE_DEVICES"])
          for pattern in "/dev/nvidia*", "/dev/nvidia-caps/*", "/usr/lib*/**/libcuda.so.*":
              print(*sorted(glob.glob(pattern, recursive=True)))
      resources:
        claims:
          - name: gpu
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
