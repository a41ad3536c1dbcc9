"""Alerts: what there is to tell, telling it once, and the webhook that it is posted to."""
