"""The cluster-wide part of Domains: their claim templates, members and status."""
