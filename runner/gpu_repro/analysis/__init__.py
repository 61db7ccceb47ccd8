"""Pure functions from finished runs to agreement, cost, findings and a verdict."""
