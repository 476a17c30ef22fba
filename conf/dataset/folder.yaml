# Your own class folders or Parquet files at dataset.path.
name: folder
