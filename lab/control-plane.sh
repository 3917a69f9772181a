# shellcheck shell=bash
# The control plane. Its network is also the switch and the router between the nodes.

API=192.0.2.1
SERVICE_IP=198.51.100.1
DNS_IP=198.51.100.10

write_credentials() (
  umask 077
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=lab -keyout "$LAB/tls.key" -out "$LAB/tls.crt" \
    -addext "subjectAltName=IP:$API,IP:$SERVICE_IP,DNS:kubernetes.default.svc" 2>/dev/null
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$LAB/tokens.csv"
  cat >"$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
current-context: lab
clusters: [{name: lab, cluster: {server: "https://$API", certificate-authority: "$LAB/tls.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
YAML
)

_start_control_plane() {
  ip link set lo up
  # A bridge without an address of its own takes one from its ports, and loses it when a node reboots.
  ip link add br0 address 02:00:00:00:00:01 type bridge
  ip addr add $API/24 dev br0
  ip link set br0 up
  ip addr add $SERVICE_IP/32 dev lo # for the pods of an emulated node, which has no kube-proxy
  echo 1 >/proc/sys/net/ipv4/ip_forward
  daemon control/etcd etcd --data-dir "$LAB/control/etcd" --unsafe-no-fsync
  _start_api
  start_controllers
  start_dns
}

# A Service keeps the address from being given to another, and leads the nodes' kube-proxy to it.
start_dns() {
  ip addr add $DNS_IP/32 dev lo
  printf '.:53 {\n bind %s %s\n kubernetes cluster.local {\n  kubeconfig %s lab\n }\n}\n' \
    $API $DNS_IP "$KUBECONFIG" >"$LAB/control/Corefile"
  daemon control/dns coredns -conf "$LAB/control/Corefile"
  until_ok 30 kubectl get namespace kube-system
  kubectl create --namespace=kube-system --filename=- >/dev/null <<YAML
---
{apiVersion: v1, kind: Service, metadata: {name: kube-dns},
 spec: {clusterIP: $DNS_IP, ports: [{port: 53, protocol: UDP}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
 metadata: {name: kube-dns, labels: {kubernetes.io/service-name: kube-dns}},
 addressType: IPv4, endpoints: [{addresses: [$API]}], ports: [{name: "", port: 53, protocol: UDP}]}
YAML
}

start_controllers() {
  local flags=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 ${GATES:+"--feature-gates=$GATES"})
  daemon control/controller-manager "$(program_of control kube-controller-manager)" "${flags[@]}" \
    --kube-api-qps=200 --kube-api-burst=400 \
    --root-ca-file="$LAB/tls.crt" --service-account-private-key-file="$LAB/tls.key" \
    --flex-volume-plugin-dir="$LAB/control/volume-plugins"
  daemon control/scheduler "$(program_of control kube-scheduler)" "${flags[@]}"
}

_start_api() {
  [ ! -f "$LAB/control/apiserver.pid" ] || die "the API server is running: run 'lab stop-api' first"
  daemon control/apiserver "$(program_of control kube-apiserver)" \
    --etcd-servers=http://127.0.0.1:2379 --secure-port=443 \
    --advertise-address=$API --service-cluster-ip-range=198.51.100.0/24 --cert-dir="$LAB/control" \
    --tls-cert-file="$LAB/tls.crt" --tls-private-key-file="$LAB/tls.key" --token-auth-file="$LAB/tokens.csv" \
    --authorization-mode=RBAC --allow-privileged --kubelet-preferred-address-types=InternalIP \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file="$LAB/tls.crt" \
    --service-account-signing-key-file="$LAB/tls.key" \
    ${GATES:+"--feature-gates=$GATES"} ${RUNTIME_CONFIG:+"--runtime-config=$RUNTIME_CONFIG"}
  until_ok 90 kubectl get --raw /readyz
}
