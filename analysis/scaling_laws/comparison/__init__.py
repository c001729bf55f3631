"""Which of several variants wins, and by how much compute."""
