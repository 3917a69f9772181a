"""/dev/kvm and /dev/mshv, and the classic resource of Hyperlight's device plugin."""
