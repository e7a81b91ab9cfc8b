"""Nomad's own clients, against a real Nomad and against orch."""
