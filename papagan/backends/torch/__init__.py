"""The torch back end: the model with fused projections over a paged cache."""
