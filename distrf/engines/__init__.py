"""The two engines that bin, grow and predict, and the handles that they run on."""
