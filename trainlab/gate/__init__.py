"""The regression gate: measuring two sides, and in `judge`, the verdict on them."""
