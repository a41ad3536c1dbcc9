"""The HTML report: figures from the aggregate tables, charts of them, and the page around both."""
