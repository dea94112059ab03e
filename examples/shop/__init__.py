"""Orders go into a ledger and get shipping labels, through a carrier that often fails."""
