"""What a form of slices costs a large cluster. docs/scale.md has the results and the method."""
