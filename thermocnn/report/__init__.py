"""Text, tables, plots, HTML and TensorBoard output for the results of `thermocnn.analysis`."""
