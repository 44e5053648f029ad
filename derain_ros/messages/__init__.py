"""ROS message formats: CDR, image encodings and topic names. Does not import rclpy."""
