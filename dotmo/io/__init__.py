"""Reading and writing of images, metadata, model files and text files."""
