"""Find images that look like a given one, among millions."""
