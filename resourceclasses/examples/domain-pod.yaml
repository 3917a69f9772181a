# A pod follows its Domain's settings. Needs ../templates/domain-lab.yaml.
#   kubectl patch domain lab --type merge -p '{"spec": {"settings": {"snapshot": "v8"}}}'
#   kubectl logs -f domain-reader
apiVersion: dra.hypervisor/v1alpha1
kind: Domain
metadata:
  name: lab
spec:
  settings:
    snapshot: v7
  files:
    vmm.toml: |
      vcpus = 2
---
apiVersion: v1
kind: Pod
metadata:
  name: domain-reader
spec:
  resourceClaims:
    - name: domain
      resourceClaimTemplateName: domain-lab
  securityContext:
    runAsNonRoot: true
    runAsUser: 65534
    runAsGroup: 65534
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: main
      image: busybox:1.37
      command:
        - sh
        - -c
        - |
          trap exit TERM
          while sleep 1; do
            now=$(cat "$DRA_DOMAIN_DIR/settings.json")
            [ "$now" = "$before" ] || echo "$now"
            before=$now
          done
      resources:
        claims:
          - name: domain
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
