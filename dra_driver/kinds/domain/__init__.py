"""A slot in a Domain: its settings, files and members, mounted in the pod and kept current."""
