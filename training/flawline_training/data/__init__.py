"""Reading the folders of images that users give."""
