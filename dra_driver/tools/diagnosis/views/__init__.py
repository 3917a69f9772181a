"""Tables of the whole cluster's claims and devices. They only read from the API server."""
