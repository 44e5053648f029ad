"""Model execution: `Derainer`, frame geometry and the backends."""
