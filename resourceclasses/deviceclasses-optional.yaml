# `make generate` writes this file from the kinds' descriptions. Do not edit it.
# The chart installs each of these when its kind is on. Apply them yourself only if you run the
# agent without it.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: tun.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "tun"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vhost-net.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "vhost-net"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vsock.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "vsock"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: userfaultfd.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "userfaultfd"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: tap.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "tap"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vfio.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "vfio"
---
# An example, for hostDevices with {"name": "fuse"}.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: fuse.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "fuse"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nitro-enclave.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "nitro-enclave"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: nitro-core.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "nitro-core"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dpu.dra.hypervisor
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "dra.hypervisor"
          && device.attributes["dra.hypervisor"].kind == "dpu"
