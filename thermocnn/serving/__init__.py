"""`thermocnn serve`: a local web page for prediction."""
