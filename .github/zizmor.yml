rules:
  unpinned-uses:
    config:
      policies:
        # GitHub's own actions are pinned by tag: their commits have not been looked up.
        actions/*: ref-pin
        "*": hash-pin
  # actionlint does not yet accept the `$/` that this rule asks for.
  self-repository:
    disable: true
