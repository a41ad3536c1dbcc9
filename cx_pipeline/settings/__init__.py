"""What `cx_pipeline.toml` may say: one file for each section, and the loader. Nothing here is slow to import."""
