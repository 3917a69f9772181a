"""The DRA route: the kubelet plugin, its health stream and its ResourceSlices."""
