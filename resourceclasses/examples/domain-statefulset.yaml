# Three pods across nodes. Each holds the hypervisor, knows its place, and greets its peers by name.
#   kubectl get domain ring
#   kubectl logs ring-0
apiVersion: dra.hypervisor/v1alpha1
kind: Domain
metadata:
  name: ring
spec:
  size: 3
  claimTemplate:
    name: ring
    deviceClasses: [dra.hypervisor]
  files:
    member.py: |
      import http.server, os, pathlib, signal, sys, threading, time, urllib.request

      signal.signal(signal.SIGTERM, lambda *_: sys.exit())
      domain = pathlib.Path(os.environ["DRA_DOMAIN_DIR"])
      hypervisor = os.open(os.environ["HYPERLIGHT_DEVICE_PATH"], os.O_RDWR)
      me = "member {DRA_DOMAIN_INDEX} with MAC {DRA_DOMAIN_MAC}".format(**os.environ)
      print("I am", me, "and hold", os.environ["HYPERLIGHT_DEVICE_PATH"], flush=True)

      class Greeter(http.server.BaseHTTPRequestHandler):
          def do_GET(self):
              self.send_response_only(200)
              self.end_headers()
              self.wfile.write(me.encode())

      server = http.server.ThreadingHTTPServer(("", 8000), Greeter)
      threading.Thread(target=server.serve_forever, daemon=True).start()

      greeted = set()
      while True:
          try:
              (domain / "ready").stat()
              for line in set((domain / "hosts").read_text().splitlines()) - greeted:
                  address, name, *_ = line.split()
                  host = f"[{address}]" if ":" in address else address
                  answer = urllib.request.urlopen(f"http://{host}:8000", timeout=2).read()
                  print(name, "at", address, "is", answer.decode(), flush=True)
                  greeted.add(line)
          except OSError:
              pass  # the domain is not ready, or a peer is not listening yet
          time.sleep(0.5)
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ring
spec:
  serviceName: ring # required before Kubernetes 1.33; the Service need not exist
  replicas: 3
  # Started one by one, the first pod would wait for ever for `ready`.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: ring}
  template:
    metadata:
      labels: {app: ring}
    spec:
      resourceClaims:
        - name: member
          resourceClaimTemplateName: ring
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: ring}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          image: python:3.11-slim
          command: [python3, /run/domains/ring/files/member.py]
          readinessProbe:
            exec:
              command: [test, -e, /run/domains/ring/ready]
            periodSeconds: 2
          resources:
            claims:
              - name: member
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
