"""`model=lightgbm`: gradient-boosted quantile trees."""
