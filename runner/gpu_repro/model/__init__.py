"""The data types that every stage shares: verdicts, findings and the fields of report.json."""
