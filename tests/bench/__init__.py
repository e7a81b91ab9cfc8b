"""Runs orch and its peers on one machine. ops/bench starts it."""
