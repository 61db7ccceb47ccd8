"""The questions that we ask about a case."""
