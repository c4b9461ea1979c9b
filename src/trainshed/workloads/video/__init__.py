"""Video clips and their captions as Parquet shards: `trainshed preprocess data=video`."""
