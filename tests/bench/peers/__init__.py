"""The workloads on other orchestrators, each in namespaces of its own."""
