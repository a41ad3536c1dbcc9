"""One function for each kind of table: plan from the ledger, transform, commit."""
