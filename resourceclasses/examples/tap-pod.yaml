# A VMM with no capabilities attaches a tap. Needs ../templates/firecracker.yaml.
#
# Pod Security level: privileged, because the init container makes the tap with NET_ADMIN. In
# web-vm.yaml the kind tap makes it instead, and the pod is restricted.
#   kubectl logs tap
apiVersion: v1
kind: Pod
metadata:
  name: tap
spec:
  restartPolicy: Never
  resourceClaims:
    - name: devices
      resourceClaimTemplateName: firecracker
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: make-tap
      image: python:3.11-slim
      command: # ip tuntap add tap0 mode tap user 65534 && ip link set tap0 up
        - python3
        - -c
        - |
          import fcntl, os, socket, struct
          TUNSETIFF, TUNSETPERSIST, TUNSETOWNER = 0x400454CA, 0x400454CB, 0x400454CC
          SIOCSIFFLAGS, IFF_UP, IFF_TAP, IFF_NO_PI = 0x8914, 0x0001, 0x0002, 0x1000
          tun = os.open("/dev/net/tun", os.O_RDWR)
          fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"tap0", IFF_TAP | IFF_NO_PI))
          fcntl.ioctl(tun, TUNSETOWNER, 65534)
          fcntl.ioctl(tun, TUNSETPERSIST, 1)
          fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"tap0", IFF_UP))
      resources:
        claims:
          - name: devices
            request: tun
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [NET_ADMIN]}
  containers:
    - name: main
      image: python:3.11-slim
      command:
        - python3
        - -c
        - |
          import fcntl, os, struct
          TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x0002, 0x1000
          tun = os.open("/dev/net/tun", os.O_RDWR)
          fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"tap0", IFF_TAP | IFF_NO_PI))
          print("attached tap0 as user", os.getuid(), "and sent", os.write(tun, bytes(60)), "bytes")
      resources:
        claims:
          - name: devices
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
