"""What nodes cost, now and when a run had them."""
