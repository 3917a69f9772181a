# What each device kind needs from the chart. A pool gets these only for the kinds that it has on.
#   onByDefault    on without being named in the config
#   hostPaths      mounted read-only under /host, by volume name
#   kubeletPaths   below the kubelet's root, mounted read-only at the same path, by volume name
#   privileged     it must open a host device
#   driver         the name that it publishes under, if not dra.hypervisor
#   nodeLabel      a label that it sets on its own Node
#   rules          added to the agents' ClusterRole
#   deviceClasses  by name, the attribute values that each selects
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
