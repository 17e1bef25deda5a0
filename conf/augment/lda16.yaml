_target_: thermocnn.datamodules.lda16.LDA16
without: null # techniques to leave out, such as [noise,colour shift]
