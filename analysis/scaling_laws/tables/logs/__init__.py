"""Trainers' logs as they are: transformers, Lightning and TensorBoard."""
