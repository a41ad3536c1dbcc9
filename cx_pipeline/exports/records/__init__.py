"""Messages to rows: matching, assembling the record, and naming its partition."""
