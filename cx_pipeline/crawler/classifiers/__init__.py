"""One module for each text format. A classifier takes a sample, and describes it or raises OtherFormatError."""
