rules:
  unpinned-uses:
    config:
      policies:
        # The examples follow our own major tag. Everything else is pinned to a commit.
        OWNER/gpu-repro/*: ref-pin
        "*": hash-pin
