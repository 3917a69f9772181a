# Lets the members of a Domain with a network reach each other, in a namespace whose other
# NetworkPolicies deny that. It is written for examples/vm-network.yaml: put your pods' labels in its
# place, and kinds.tap.tunnelPort if that was changed.
#
# Policies add up, so on its own this one also denies these pods all other traffic, DNS included.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lan-network
spec:
  podSelector:
    matchLabels: {app: lan}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: lan}
      ports:
        - {protocol: UDP, port: 4797}
  egress:
    - to:
        - podSelector:
            matchLabels: {app: lan}
      ports:
        - {protocol: UDP, port: 4797}
