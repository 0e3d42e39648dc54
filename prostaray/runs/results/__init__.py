"""The records of `segment`'s results, and the table that is made from them."""
