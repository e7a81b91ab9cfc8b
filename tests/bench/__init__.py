"""Runs orch and its peers in one sitting. ops/bench starts it."""
