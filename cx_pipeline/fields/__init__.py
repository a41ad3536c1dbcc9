"""Fields: their paths, kinds and column names, and how to find one in whichever column holds it."""
