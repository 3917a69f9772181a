"""Evaluates device selectors, which are CEL with Kubernetes' extensions.

This corrects cel-python instead of using another library. cel-expr-python (0.1.4) has no wheels for
Python 3.15, and common-expression-language (0.10) lacks `cel.bind` and `.?`. Neither accepts a
Python class as a value, which quantities, versions and the empty map for an unknown domain need.
"""
