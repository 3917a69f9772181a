# A pool of guests that boot from their Domain's artifacts. docs/microvm-pool.md makes the Domain.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pool
spec:
  replicas: 2
  selector:
    matchLabels: {app: pool}
  template:
    metadata:
      labels: {app: pool}
    spec:
      resourceClaims:
        - name: member
          resourceClaimTemplateName: pool
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: qemu
          image: example-vm:1
          workingDir: /run/domains/pool/artifacts
          command:
            - sh
            - -c
            - >-
              exec qemu-system-x86_64 -accel kvm -cpu host -m 256 -nodefaults -display none -serial stdio
              -netdev tap,id=net,ifname=$DRA_TAP_NAME,script=no,downscript=no
              -device virtio-net-pci,netdev=net,mac=$DRA_GUEST_MAC,host_mtu=$DRA_TAP_MTU
              -kernel kernel -initrd initrd -drive file=rootfs,format=raw,if=virtio,readonly=on
              -append "console=ttyS0 quiet root=/dev/vda ip=$DRA_GUEST_IP_ARG name=$(hostname) httpd=80"
          readinessProbe:
            httpGet: {port: 8080} # the guest answers this
            periodSeconds: 2
          resources:
            claims:
              - name: member
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: pool
spec:
  selector: {app: pool}
  ports:
    - {port: 80, targetPort: 8080}
