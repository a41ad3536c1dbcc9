"""Describes tables to Athena: as entries in the Glue Data Catalog, or as DDL. Nothing here changes their files."""
