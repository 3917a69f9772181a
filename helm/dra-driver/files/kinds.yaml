# `make generate` writes this file from the kinds' descriptions. Do not edit it.
# What each kind needs from the chart. A pool gets these only for the kinds that it has on.
# docs/install.md describes the keys, under "Kinds from other packages".
hypervisor:
  onByDefault: true
  hostPaths:
    dev: {path: /dev, type: Directory}
    sys: {path: /sys, type: Directory}
    cpuinfo: {path: /proc/cpuinfo, type: File}
  deviceClasses:
    dra.hypervisor: {kind: hypervisor}
    kvm.dra.hypervisor: {kind: hypervisor, type: kvm}
    mshv.dra.hypervisor: {kind: hypervisor, type: mshv}
  classicNames:
    hyperlight.dev/hypervisor: {kind: hypervisor}
domain:
  onByDefault: true
  needsController: true
  deviceClasses:
    domain.dra.hypervisor: {kind: domain}
  rules:
  - apiGroups: [dra.hypervisor]
    resources: [domains]
    verbs: [get, list, watch]
computeDomain:
  driver: compute-domain.nvidia.com
  defaults:
    daemonNamespaces: [nvidia-dra-driver-gpu, dra-driver-nvidia-gpu, gpu-operator, nvidia]
  privileged: true
  hostPaths:
    root: {path: /, type: Directory}
  kubeletPaths: {nvidia-compute-domain: plugins/compute-domain.nvidia.com}
  nodeLabel: resource.nvidia.com/computeDomain
  rules:
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [get, list, watch]
vm:
  hostPaths:
    dev: {path: /dev, type: Directory}
  deviceClasses:
    tun.dra.hypervisor: {kind: tun}
    vhost-net.dra.hypervisor: {kind: vhost-net}
  classicNames:
    dra.hypervisor/tun: {kind: tun}
    dra.hypervisor/vhost-net: {kind: vhost-net}
  whenSet:
  - setting: kubevirt
    boolean: true
    classicNames:
      devices.kubevirt.io/kvm: {kind: hypervisor, type: kvm}
      devices.kubevirt.io/tun: {kind: tun}
      devices.kubevirt.io/vhost-net: {kind: vhost-net}
  - setting: vsock
    boolean: true
    deviceClasses:
      vsock.dra.hypervisor: {kind: vsock}
    classicNames:
      dra.hypervisor/vsock: {kind: vsock}
  - setting: userfaultfd
    boolean: true
    deviceClasses:
      userfaultfd.dra.hypervisor: {kind: userfaultfd}
    classicNames:
      dra.hypervisor/userfaultfd: {kind: userfaultfd}
tap:
  needsController: true
  hostPaths:
    dev: {path: /dev, type: Directory}
  deviceClasses:
    tap.dra.hypervisor: {kind: tap}
  rules:
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    verbs: ['associated-node:patch']
    resourceNames: [dra.hypervisor]
vfio:
  hostPaths:
    dev: {path: /dev, type: Directory}
    sys: {path: /sys, type: Directory}
  deviceClasses:
    vfio.dra.hypervisor: {kind: vfio}
  whenSet:
  - setting: devices.classicName
    classicNames:
      '{classicName}': {kind: vfio, name: '{name}'}
  - setting: devices.bind
    boolean: true
    privileged: true
    hostPaths:
      sys: {path: /sys, type: Directory, writable: true}
      proc: {path: /proc, type: Directory}
hostDevices:
  hostPaths:
    dev: {path: /dev, type: Directory}
    sys: {path: /sys, type: Directory}
  whenSet:
  - setting: name
    deviceClasses:
      '{name}.dra.hypervisor': {kind: '{name}'}
    classicNames:
      '{classicName}': {kind: '{name}'}
  - setting: searchHostRoot
    boolean: true
    hostPaths:
      root: {path: /, type: Directory}
nitroEnclave:
  hostPaths:
    dev: {path: /dev, type: Directory}
    sys: {path: /sys, type: Directory}
  deviceClasses:
    nitro-enclave.dra.hypervisor: {kind: nitro-enclave}
  classicNames:
    aws.ec2.nitro/nitro_enclaves: {kind: nitro-enclave}
nitroCpu:
  hostPaths:
    sys: {path: /sys, type: Directory}
  deviceClasses:
    nitro-core.dra.hypervisor: {kind: nitro-core}
dpu:
  hostPaths:
    sys: {path: /sys, type: Directory}
    dpu: {path: /var/run/dpu-daemon, type: DirectoryOrCreate, followsSetting: socket}
  deviceClasses:
    dpu.dra.hypervisor: {kind: dpu}
  classicNames:
    openshift.io/dpu: {kind: dpu}
nvidiaGpu:
  privileged: true
  hostPaths:
    root: {path: /, type: Directory}
  deviceClasses:
    gpu.dra.hypervisor: {kind: gpu}
    mig.dra.hypervisor: {kind: mig}
    shared-gpu.dra.hypervisor: {kind: shared-gpu}
    shared-mig.dra.hypervisor: {kind: shared-mig}
  classicNames:
    nvidia.com/gpu: {kind: gpu}
    nvidia.com/gpu.shared: {kind: shared-gpu}
