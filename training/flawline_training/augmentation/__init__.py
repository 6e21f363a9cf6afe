"""Making more examples from few: classical transforms, pix2pix and CycleGAN."""
