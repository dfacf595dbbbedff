"""Speedy SBERT: three tasks on one siamese encoder."""
