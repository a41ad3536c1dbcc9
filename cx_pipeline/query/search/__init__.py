"""`find` and `search`. A query becomes a condition on values, and `events` gives the events that meet it."""
