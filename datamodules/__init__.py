"""Lightning datamodules and augmentation."""
