# `make generate` writes this file from the kinds' descriptions. Do not edit it.
# The chart installs each of these when its kind is on. Apply them yourself only if you run the
# agent without it.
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
