"""What both routes need to talk to the kubelet: gRPC, sockets and the pod-resources API."""
