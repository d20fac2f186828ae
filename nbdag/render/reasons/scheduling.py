"""The text of the reasons in `core.reasons.scheduling`."""

from nbdag.render.reasons.template import Templates

TEMPLATES: Templates = {}
