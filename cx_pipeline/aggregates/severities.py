"""Which severities count as trouble."""

ERRORS = ("Error", "Critical")
WARNING_AND_ABOVE = ("Warning", *ERRORS)
