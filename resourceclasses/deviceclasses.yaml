# `make generate` writes this file from the kinds' descriptions. Do not edit it.
# The chart installs each of these when its kind is on. Apply them yourself only if you run the
# agent without it.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "hypervisor"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: kvm.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "hypervisor"
          && device.attributes["dra.hypervisor"].type == "kvm"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mshv.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "hypervisor"
          && device.attributes["dra.hypervisor"].type == "mshv"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: domain.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "domain"
