"""Embedding models and rerankers, in the folder layout of sentence-transformers. Nothing here imports torch."""
