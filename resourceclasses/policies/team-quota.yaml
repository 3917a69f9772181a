# One team's share. Apply it in the team's namespace.
#
# Kubernetes counts each class and each classic name on its own, and a name that is not listed has no
# limit. So every name that leads to a hypervisor is here, and the team's share is their sum.
# Add a line for each such DeviceClass that you make yourself.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: dra-driver
spec:
  hard:
    dra.hypervisor.deviceclass.resource.k8s.io/devices: 20
    kvm.dra.hypervisor.deviceclass.resource.k8s.io/devices: 0
    mshv.dra.hypervisor.deviceclass.resource.k8s.io/devices: 0
    requests.hyperlight.dev/hypervisor: 10
    requests.devices.kubevirt.io/kvm: 0
    # The classes onto which a cluster may map those two names. The scheduler claims from them for a pod.
    hypervisor.hyperlight.dev.dra.hypervisor.deviceclass.resource.k8s.io/devices: 10
    kvm.devices.kubevirt.io.dra.hypervisor.deviceclass.resource.k8s.io/devices: 0

    domain.dra.hypervisor.deviceclass.resource.k8s.io/devices: 40
    count/domains.dra.hypervisor: 10
