"""A tap in the pod, through which its guest has the pod's network. `tap_helper` makes it."""
