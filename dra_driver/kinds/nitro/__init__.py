"""AWS Nitro Enclaves: the right to run one, and the CPUs that are set aside for them."""
