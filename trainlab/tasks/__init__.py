"""What a network is trained for. Importing a task's module adds it to the catalog."""

from trainlab.tasks import classification, language, regression
from trainlab.tasks.base import TASKS, Task

__all__ = ["TASKS", "Task", "classification", "language", "regression"]
