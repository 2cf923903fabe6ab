"""The edge to Ansible: from a task to a step of a workflow."""

from . import loading

loading.speed_up()  # here, because an action plugin imports this package before the workflows
