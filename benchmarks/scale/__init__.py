"""What a form of slices costs a large cluster. docs/performance.md has the results.

Each row gets a new etcd, kube-apiserver and kube-scheduler on loopback. A real agent on a simulated
host publishes one node's slices, and the other nodes get copies. Stored sizes are read from etcd.

The benchmark creates 1,000 pods and their claims, and then starts the scheduler without its API
rate limit. It times from the first bound pod until the last, or for 60 s. Memory is private memory
at the end.
"""
