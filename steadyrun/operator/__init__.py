"""The operator: one loop that reads, judges, plans, records and acts."""
