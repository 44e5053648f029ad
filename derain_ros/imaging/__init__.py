"""Operations on pixel arrays, and image and video I/O."""
