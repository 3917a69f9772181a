# Three guests, spread over the nodes, share one Ethernet segment and greet each other by name.
# Needs the kind tap, nodes whose kernel has WireGuard, and the image of vm-image/Dockerfile.
#   kubectl logs lan-0
apiVersion: dra.hypervisor/v1alpha1
kind: Domain
metadata:
  name: lan
spec:
  size: 3
  network: {subnet: 198.19.0.0/24}
  claimTemplate:
    name: lan
    deviceClasses: [kvm.dra.hypervisor, tap.dra.hypervisor]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: lan
spec:
  serviceName: lan # required before Kubernetes 1.33; the Service need not exist
  replicas: 3
  # Started one by one, the first pod would wait for ever for the others.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: lan}
  template:
    metadata:
      labels: {app: lan}
    spec:
      resourceClaims:
        - name: member
          resourceClaimTemplateName: lan
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: lan}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: qemu
          image: example-vm:1
          env:
            - name: GUEST_SCRIPT
              value: >-
                for peer in guest-0.lan guest-1.lan guest-2.lan; do
                until answer=$(timeout 5 wget -qO- $peer); do sleep 1; done;
                echo $peer is $answer;
                done;
                sleep inf
          command:
            - sh
            - -c
            # The guest gets a copy of `hosts`, so that has to list every member first.
            - >-
              until [ -e $DRA_DOMAIN_DIR/ready ]; do sleep 1; done;
              exec qemu-system-x86_64 -accel kvm -cpu host -m 256 -nodefaults -display none -serial stdio
              -netdev tap,id=net,ifname=$DRA_TAP_NAME,script=no,downscript=no
              -device virtio-net-pci,netdev=net,mac=$DRA_GUEST_MAC,host_mtu=$DRA_TAP_MTU
              -fw_cfg name=opt/hosts,file=$DRA_DOMAIN_DIR/hosts
              -kernel /guest/vmlinuz -initrd /guest/initrd
              -append "console=ttyS0 quiet ip=$DRA_GUEST_IP_ARG name=$(hostname) httpd=80
              -- sh -c \"$GUEST_SCRIPT\""
          resources:
            claims:
              - name: member
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
