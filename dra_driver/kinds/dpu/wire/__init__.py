"""Generated from protos/dpu by `make protos`."""
