image:
  repository: dra-driver
  # Empty: the chart's appVersion.
  tag: ""
  # sha256:... Beats the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The version of resource.k8s.io to write DeviceClasses in: auto, v1, v1beta2, v1beta1, or none on a
# cluster without DRA. auto asks the cluster. Offline, it means v1 from Kubernetes 1.34 and none before.
resourceApiVersion: auto

# Gives each classic name a DeviceClass, so that pods which ask for it also run where the kind is
# served through DRA: auto, true or false. auto means from Kubernetes 1.36, where that is on by default.
extendedResources: auto

# Keeps each agent to its own node's ResourceSlices, label and pods. Left out before Kubernetes 1.30.
admissionPolicy:
  enabled: true

# The agent on every node. A pool may override any of these.
agent:
  # The agent's config file, without apiVersion and kind. For example:
  #   kinds: {hypervisor: {classicCount: 500}, domain: {enabled: false}}
  # Naming another kind turns it on, with its mounts and DeviceClasses. See docs/kinds/.
  #   kinds:
  #     vm: {}
  #     tap: {}
  #     hostDevices: [{name: fuse, paths: [/dev/fuse], count: 10, classicName: example.com/fuse}]
  #     nitroEnclave: {count: 4}
  #     nitroCpu: {serve: dra}
  #     dpu: {}
  # `wakePods` is on wherever admissionPolicy is. With it, pods with claims run seconds after a reboot
  # or a wait, and agents may set one annotation on their own node's pods. See docs/reliability.md.
  config: {}
  # Variables, such as Hyperlight's DEVICE_COUNT, DEVICE_UID and DEVICE_GID. They beat the file.
  env: {}
  # Lets the agent open the hypervisor to probe it. Pods get the device either way.
  privileged: false
  # Where SELinux is enforced, a confined container can't use the kubelet's sockets: set {type: spc_t}.
  # On OpenShift, empty means that.
  seLinuxOptions: {}

  # The kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # Where the kubelet's classic socket is. It does not move with --root-dir.
  devicePluginDir: /var/lib/kubelet/device-plugins
  # A directory in which the container runtime looks for CDI specs.
  cdiDir: /var/run/cdi
  # Shows the agent another host path in place of one that a kind reads: {/sys: /var/lib/simulated/sys}.
  hostPaths: {}
  # ConfigMaps to mount, by directory, for a kind that reads files: {/etc/nvidia: device-plugin-config}.
  configMaps: {}
  # Secrets to mount, by directory, for an artifact source's headersFile: {/etc/artifacts: artifacts}.
  secrets: {}

  logFormat: text
  logLevel: info
  httpPort: 8080
  # Starts a node's new agent before its old one stops: auto, true or false. auto means from Kubernetes
  # 1.33. Set false while any kubelet is 1.32 with DRA on.
  overlap: auto

  nodeSelector:
    kubernetes.io/os: linux
  # Required node affinity, as in a pod spec: a node must match one of the terms.
  nodeSelectorTerms: []
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  podLabels: {}
  podAnnotations: {}
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 256Mi

# Makes each Domain's claim template and keeps its members. For taps, it publishes the cluster's
# addresses. Left out on a cluster without DRA, unless taps are on.
controller:
  enabled: true
  # One leads, and the others stand by.
  replicas: 2
  logFormat: text
  logLevel: info
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: system-cluster-critical
  podLabels: {}
  podAnnotations: {}
  # The leader keeps a few fields of every pod in the cluster.
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 512Mi

# The first two need the Prometheus Operator. `labels` are for the selectors of your Prometheus, and
# of Grafana's sidecar, for which the dashboard also has grafana_dashboard: "1".
monitoring:
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {}

# Kinds that other packages add to your image, by their key under `kinds:`. Each value is what the kind
# needs from the chart, as `dra-driver chart-values KEY` prints it. See docs/install.md.
extraKinds: {}

# Groups of nodes with settings of their own. Each takes a name and any key of `agent`; maps are merged
# with those above and lists replace them. A node belongs to the first pool whose nodeSelector it
# matches, and one that matches none gets no agent. With no pools, every node gets the agent above.
#   - name: dense
#     nodeSelector: {example.com/pool: dense}
#     config: {kinds: {hypervisor: {slots: 250}}}
#   - name: default
pools: []
