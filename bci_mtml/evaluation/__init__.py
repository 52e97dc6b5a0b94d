"""Protocols, resumable runs and statistics."""
