"""Whether groups of documents share the topics."""
