"""The named steps from a checked formula to a schedule. `order.py` lists them."""
