"""Our own model: linear views of a post, an expert for each kind, and thresholds that fit the kind."""
