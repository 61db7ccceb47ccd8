"""Compare recordings: where runs diverge, how far their metrics are apart, and how their speeds differ."""
