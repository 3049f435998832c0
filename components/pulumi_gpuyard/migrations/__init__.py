"""What the states of earlier releases need, so that an upgrade replaces nothing."""
