"""The AlexNet example, which compares learning-rate schedules."""
