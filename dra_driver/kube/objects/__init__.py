"""The API's objects, with the fields that this project reads. The decoder skips all others.

Tenants decide how large some fields are, and parsed JSON can take 25 times the memory of its text.
Such a field stays text (`Raw`) until something asks for it.
"""
