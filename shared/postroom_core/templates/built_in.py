"""Templates that exist without being configured. A stored template of the same name takes their place."""

from postroom_core.templates.definition import Template, TemplateSource
from postroom_core.templates.language.variables import Type, Variable

SECURE_MESSAGE = Template(name="secure_message", label="A message that is read after signing in")

SECURE_MESSAGE_CONTENT = TemplateSource(
    subject="You have a new secure message",
    preheader="Sign in to read it.",
    body="""\
# You have a new secure message

To protect your privacy, it is not in this email.

[Sign in to read it]({{sign_in_url}}){.button}
""",
    variables=[Variable(name="sign_in_url", type=Type.URL)],
)
