"""The functions of a DPU, as a vendor plugin of OpenShift's DPU operator lists them."""
