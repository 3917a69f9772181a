# The chart installs these when nvidiaGpu is on.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "gpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mig.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "mig"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-gpu.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "shared-gpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-mig.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "shared-mig"
