"""Why a pod waits, or lacks its device: a walk from the pod to its node, by reads alone."""
