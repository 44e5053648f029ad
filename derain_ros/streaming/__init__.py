"""Per-camera message processing, scheduling and statistics. Does not import rclpy."""
