"""Results across groups: differences and pooling."""
