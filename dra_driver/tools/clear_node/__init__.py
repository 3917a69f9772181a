"""Takes every trace of the driver off a node that it no longer runs on."""
