"""Devices that the config defines by their paths or USB ids, and `vm`'s ready-made ones."""
