"""Reading what users bring: folders, tables, Parquet and data held in memory."""
