# @package _global_
augment: auto # lda16 for the networks that train on images, and otherwise none
