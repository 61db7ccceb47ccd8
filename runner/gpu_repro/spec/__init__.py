"""From YAML, or from a bare command, to a frozen and validated `Spec`."""
