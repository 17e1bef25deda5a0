"""Detection of the body, torso and markers in a frame, and the regions that a user annotates."""
