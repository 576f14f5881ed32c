"""The layouts of public data sets, behind functions that name none of them."""
