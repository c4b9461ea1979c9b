"""`trainshed ensemble`: a weighted mean of finished forecasters' quantiles."""
