"""A run directory holds manifest.json, and a folder of Parquet files for each dataset."""
