"""The API server: access, the informer, and the slice publisher."""
