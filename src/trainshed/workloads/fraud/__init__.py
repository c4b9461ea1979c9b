"""Card fraud: a graph network over users and merchants, then XGBoost on its embeddings."""
