"""A made-up archive of a small web shop, for trying the pipeline without an AWS account."""
