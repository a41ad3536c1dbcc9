"""Classifies and describes what is in a folder or an S3 prefix, from samples of its files. It only reads."""
