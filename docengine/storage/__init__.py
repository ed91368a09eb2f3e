"""Persistence: table schemas, the Parquet store, row conversion, SQLite and the task ledger."""
