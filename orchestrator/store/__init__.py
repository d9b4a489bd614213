"""A run directory: manifest.json and four Parquet datasets."""
