"""Runs the same job files on Nomad and on orch. ops/differential starts it."""
