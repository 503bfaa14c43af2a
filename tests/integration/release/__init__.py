"""What scripts/release makes, and the role and recipes that install it."""
