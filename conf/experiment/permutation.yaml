# @package _global_
# A permutation test: the splits, model selection and training are repeated on labels permuted by patient.
permutation:
  count: 200
