"""The parts of each image format that Pillow and OpenCV drop or misread."""
