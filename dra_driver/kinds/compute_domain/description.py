from dra_driver.sdk.description import HOST_ROOT, KindDescription, NodeLabel

NVIDIA_DRIVER = "compute-domain.nvidia.com"
LABEL = "resource.nvidia.com/computeDomain"
MARKER = "label"  # in the driver's state

# It lists no device types, because NVIDIA's chart keeps its own DeviceClasses.
DESCRIPTION = KindDescription(
    host_paths=[HOST_ROOT],
    kubelet_paths={"nvidia-compute-domain": f"plugins/{NVIDIA_DRIVER}"},
    privileged=True,
    node_label=NodeLabel(LABEL, MARKER),
    chart_defaults={
        # A daemon claim gets every GPU, so tenants must not make one. These are NVIDIA's usual
        # namespaces.
        "daemonNamespaces": [
            "nvidia-dra-driver-gpu",
            "dra-driver-nvidia-gpu",
            "gpu-operator",
            "nvidia",
        ]
    },
)
