"""The Kubernetes API: its objects, the client and the informer."""
