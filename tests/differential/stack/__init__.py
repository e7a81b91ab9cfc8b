"""Postgres on a volume, an API with a password from Vault, a proxy and a periodic backup."""
