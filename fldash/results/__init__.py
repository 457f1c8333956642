"""Reading stored runs, and all that is concluded from them."""
