"""PCI devices that a pod passes through to its guest, one IOMMU group at a time."""
