load_from:
  - python_module: cx_pipeline.definitions
