# What each device kind needs from the chart. A pool gets these only for the kinds that it has on.
#   onByDefault    on without being named in the config
#   defaults       settings that the chart gives it unless the pool does
#   hostPaths      mounted read-only under /host, by volume name
#   kubeletPaths   below the kubelet's root, mounted read-only at the same path, by volume name
#   privileged     it must open a host device
#   driver         the name that it publishes under, if not dra.hypervisor
#   nodeLabel      a label that it sets on its own Node
#   rules          added to the agents' ClusterRole
#   deviceClasses  by name, the attribute values that each selects
#   classicNames   the same for each classic name, where the cluster maps those onto DRA
# templates/_kinds.tpl adds what depends on a kind's settings.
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
  rules:
    - apiGroups: [dra.hypervisor]
      resources: [domains]
      verbs: [get, list, watch]
  deviceClasses:
    domain.dra.hypervisor: {kind: domain}
computeDomain:
  # NVIDIA's chart keeps its DeviceClasses.
  driver: compute-domain.nvidia.com
  defaults:
    # A daemon claim gets every GPU, so tenants must not make one. These are NVIDIA's usual namespaces.
    daemonNamespaces: [nvidia-dra-driver-gpu, dra-driver-nvidia-gpu, gpu-operator, nvidia]
  privileged: true
  hostPaths:
    root: {path: /, type: Directory}
  kubeletPaths:
    nvidia-compute-domain: plugins/compute-domain.nvidia.com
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
    vsock.dra.hypervisor: {kind: vsock}
  classicNames:
    dra.hypervisor/tun: {kind: tun}
    dra.hypervisor/vhost-net: {kind: vhost-net}
    dra.hypervisor/vsock: {kind: vsock}
  kubevirtNames:
    devices.kubevirt.io/kvm: {kind: hypervisor, type: kvm}
    devices.kubevirt.io/tun: {kind: tun}
    devices.kubevirt.io/vhost-net: {kind: vhost-net}
hostDevices:
  hostPaths:
    dev: {path: /dev, type: Directory}
    sys: {path: /sys, type: Directory}
nitroEnclave:
  hostPaths:
    dev: {path: /dev, type: Directory}
    sys: {path: /sys, type: Directory} # ENCLAVE_CPU_ADVERTISEMENT can turn nitroCpu on
  deviceClasses:
    nitro-enclave.dra.hypervisor: {kind: nitro-enclave}
  classicNames:
    aws.ec2.nitro/nitro_enclaves: {kind: nitro-enclave}
# Its classic name is never mapped: that counts threads, and a device is a whole core.
nitroCpu:
  hostPaths:
    sys: {path: /sys, type: Directory}
  deviceClasses:
    nitro-core.dra.hypervisor: {kind: nitro-core}
dpu:
  hostPaths:
    sys: {path: /sys, type: Directory}
    # Not the socket's own directory, which the vendor plugin deletes and makes again as it starts.
    dpu: {path: /var/run/dpu-daemon, type: DirectoryOrCreate}
  deviceClasses:
    dpu.dra.hypervisor: {kind: dpu}
  classicNames:
    openshift.io/dpu: {kind: dpu}
# templates/nvidia-mps.yaml adds the MPS control daemon.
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
