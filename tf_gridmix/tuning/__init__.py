"""Search spaces, the persistent oracle, and the chief and workers of a sweep."""
